/* Loading, tokenizing and generating.
 *
 * Text is UTF-8. No function keeps a pointer that it is given. A function that fails leaves its results null or zero.
 * Any number of threads may use a model at once. A handle must not be in use when it is closed.
 */
#ifndef TEMPER_MODEL_H
#define TEMPER_MODEL_H

#include "temper/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct temper_model temper_model;
typedef struct temper_stream temper_stream;
typedef int32_t temper_token;

/* Loading */

typedef struct temper_adapter {
  const char* path; /* A LoRA adapter: a GGUF file or a PEFT folder. */
  float scale;      /* How strongly it applies, unless a request says otherwise. Usually 1. */
} temper_adapter;

/* Start with temper_model_options_init(&options, sizeof options). A null or empty string stands for the default. */
typedef struct temper_model_options {
  size_t struct_size;
  const char* device;        /* "cpu", "cuda", "cuda:1", "cuda:0,cuda:1" or "metal". Default: the fastest present. */
  int64_t context;           /* Tokens in the KV cache, which streams share. 0: the trained context, cut to fit. */
  int32_t threads;           /* On the CPU. 0: one a physical core. */
  int32_t parallel;          /* Streams that are generated at once, while others wait. Default: 4. */
  int32_t gpu_layers;        /* -1, the default: as many as fit. */
  int32_t max_draft;         /* The most tokens drafted in a step. Default: 15, the limit. */
  const char* cache_type_k;  /* "f16", the default, "bf16", "q8_0", "q5_1", "q5_0", "q4_1" or "q4_0". */
  const char* cache_type_v;  /* The same. */
  const char* speculation;   /* "none", "draft-simple", "draft-mtp" or "ngram-simple". Default: by `draft`. */
  const char* draft;         /* The path of a smaller model with the same vocabulary, for "draft-simple". */
  const char* chat_template; /* Jinja source, or "chatml". Default: the model's own. */
  const temper_adapter* adapters;
  size_t adapter_count;
  int64_t min_draft; /* The fewest tokens drafted in a step. Default: 0, which lets drafting stop. */
} temper_model_options;

TEMPER_API void temper_model_options_init(temper_model_options* options, size_t size);

/* Finds "owner/name[:quant]" in the Hugging Face cache, downloading what is missing. Free `*path` with temper_free. */
TEMPER_API temper_status temper_download(const char* reference, char** path);

/* `path` is a GGUF file or a Hugging Face folder, which must not change while it is open. `options` may be null. */
TEMPER_API temper_status temper_model_open(const char* path, const temper_model_options* options, temper_model** model);
/* Its streams go on, and its memory is freed with the last of them. Null is ignored. */
TEMPER_API void temper_model_close(temper_model* model);

/* For null these give 0 or "". */
TEMPER_API int64_t temper_model_context(const temper_model* model);
TEMPER_API int64_t temper_model_vocabulary_size(const temper_model* model);
TEMPER_API const char* temper_model_device(const temper_model* model); /* The main one: "cpu", "cuda:0" or "metal". */

/* Tokenizing. Free `*tokens` and `*text` with temper_free. */

enum {
  TEMPER_TEXT_NO_BOS = 1,           /* Adds no token to mark the start or the end. */
  TEMPER_TEXT_NO_PARSE_SPECIAL = 2, /* Text that spells a control token stays text. For text that is not trusted. */
  TEMPER_TEXT_SHOW_SPECIAL = 4      /* For temper_detokenize: spells control tokens out. */
};

TEMPER_API temper_status temper_tokenize(const temper_model* model, const char* text, size_t text_size, uint32_t flags,
                                         temper_token** tokens, size_t* token_count);
/* The text is followed by a zero byte, which `*text_size` does not count. `text_size` may be null. */
TEMPER_API temper_status temper_detokenize(const temper_model* model, const temper_token* tokens, size_t token_count,
                                           uint32_t flags, char** text, size_t* text_size);

typedef struct temper_message {
  const char* role; /* "system", "user" or "assistant". */
  const char* content;
} temper_message;

/* The prompt for the next reply of a conversation, by the chat template. A message cannot spell a control token. */
TEMPER_API temper_status temper_tokenize_chat(const temper_model* model, const temper_message* messages,
                                              size_t message_count, temper_token** tokens, size_t* token_count);
/* The same for the JSON of an OpenAI chat request, which may have "tools" and "chat_template_kwargs". */
TEMPER_API temper_status temper_tokenize_chat_json(const temper_model* model, const char* request,
                                                   temper_token** tokens, size_t* token_count);

/* Generating */

/* Start with temper_generate_options_init(&options, sizeof options). The meanings and defaults are `temper run`'s. */
typedef struct temper_generate_options {
  size_t struct_size;
  int64_t max_tokens; /* -1, the default: as many as the context holds. */
  int64_t seed;       /* From 0 to 2^32 - 1. -1, the default: a random one. */
  float temperature;  /* 0 takes the likeliest token. */
  int32_t top_k;
  float top_p;
  float min_p;
  int32_t repeat_last_n;
  float repeat_penalty;
  float frequency_penalty;
  float presence_penalty;
  const char* const* stop; /* The text ends before the first of these to appear in it. */
  size_t stop_count;
  const float* adapter_scales; /* One for each of the model's adapters. None: those that it was opened with. */
  size_t adapter_scale_count;
  uint64_t flags;
} temper_generate_options;

enum { TEMPER_GENERATE_IGNORE_EOS = 1 /* Never draws a token that ends a reply. */ };

TEMPER_API void temper_generate_options_init(temper_generate_options* options, size_t size);

/* Later versions may add reasons. */
typedef int32_t temper_finish;
enum {
  TEMPER_FINISH_NOT_YET = 0,
  TEMPER_FINISH_END_TOKEN = 1,
  TEMPER_FINISH_STOP_STRING = 2,
  TEMPER_FINISH_MAX_TOKENS = 3,
  TEMPER_FINISH_CONTEXT_FULL = 4,
  TEMPER_FINISH_CANCELLED = 5
};

/* A generated token, or else the end of a stream. Only the library makes these, and later versions may add fields. */
typedef struct temper_piece {
  temper_finish finish; /* TEMPER_FINISH_NOT_YET for a token. */
  temper_token token;   /* -1 at the end. */
  const char* text;     /* What the token makes final: whole characters, or none. A zero byte follows. */
  size_t text_size;
  /* At the end of a stream that was not cancelled: */
  int64_t reused_tokens;   /* Of the prompt, those that were found in the cache. */
  int64_t drafted_tokens;  /* By speculation. */
  int64_t accepted_tokens; /* Of those. */
} temper_piece;

/* Starts to continue `prompt` on the model's own thread, in one batch with its other streams, and returns at once.
 * `options` may be null. */
TEMPER_API temper_status temper_generate(temper_model* model, const temper_token* prompt, size_t prompt_count,
                                         const temper_generate_options* options, temper_stream** stream);

/* Waits for the next piece, or returns TEMPER_TIMED_OUT. A negative timeout waits for ever. `*piece` is valid until
 * the stream is next read or closed. The end, or a failure, is given again by every later call.
 * One thread at a time may read a stream. */
TEMPER_API temper_status temper_stream_next(temper_stream* stream, int32_t timeout_ms, const temper_piece** piece);
/* Ends the stream at once, and drops what is unread. Any thread may call it, but not a signal handler. */
TEMPER_API void temper_stream_cancel(temper_stream* stream);
/* Cancels it too. Null is ignored. */
TEMPER_API void temper_stream_close(temper_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
