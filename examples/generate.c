/* Continues a text: generate MODEL TEXT */
#include <stdio.h>
#include <string.h>
#include <temper/temper.h>

static temper_status print_stream(temper_stream* stream) {
  for (;;) {
    const temper_piece* piece = NULL;
    const temper_status status = temper_stream_next(stream, -1, &piece);
    if (status != TEMPER_OK || piece->finish != TEMPER_FINISH_NOT_YET) return status;
    fwrite(piece->text, 1, piece->text_size, stdout);
    fflush(stdout);
  }
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: generate MODEL TEXT\n", stderr);
    return 2;
  }

  temper_generate_options options;
  temper_generate_options_init(&options, sizeof options);
  options.max_tokens = 32;
  options.temperature = 0;

  temper_model* model = NULL;
  temper_token* prompt = NULL;
  size_t prompt_count = 0;
  temper_stream* stream = NULL;
  temper_status status = temper_model_open(argv[1], NULL, &model);
  if (status == TEMPER_OK) status = temper_tokenize(model, argv[2], strlen(argv[2]), 0, &prompt, &prompt_count);
  if (status == TEMPER_OK) status = temper_generate(model, prompt, prompt_count, &options, &stream);
  if (status == TEMPER_OK) status = print_stream(stream);

  if (status == TEMPER_OK) {
    putchar('\n');
  } else {
    fprintf(stderr, "error: %s\n", temper_last_error());
  }
  temper_stream_close(stream);
  temper_free(prompt);
  temper_model_close(model);
  return status == TEMPER_OK ? 0 : 1;
}
