// An oracle: `llama_logits MODEL TOKEN...` writes llama.cpp's logits to standard output, f32 [tokens, vocabulary].
// If LLAMA_LOGITS_ADAPTER is set, it names a LoRA file.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  const int count = argc - 2;
  llama_backend_init();
  struct llama_model_params placement = llama_model_default_params();
  placement.n_gpu_layers = 0;
  struct llama_model* model = llama_model_load_from_file(argv[1], placement);
  if (!model) return 1;

  struct llama_context_params options = llama_context_default_params();
  options.n_threads = options.n_threads_batch = 1;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;  // On the CPU it sums in f16.
  struct llama_context* context = llama_init_from_model(model, options);
  if (!context) return 1;
  const char* adapter_path = getenv("LLAMA_LOGITS_ADAPTER");
  if (adapter_path) {
    struct llama_adapter_lora* adapter = llama_adapter_lora_init(model, adapter_path);
    float scale = 1;
    if (!adapter || llama_set_adapters_lora(context, &adapter, 1, &scale) != 0) return 1;
  }

  struct llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = atoi(argv[i + 2]);
    batch.pos[i] = i;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = 0;
    batch.logits[i] = 1;
  }
  if (llama_decode(context, batch) != 0) return 1;
  const size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  return fwrite(llama_get_logits(context), sizeof(float) * vocabulary, count, stdout) == (size_t)count ? 0 : 1;
}
