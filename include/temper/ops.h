/* Temper's operators, on the caller's own memory and stream. docs/calling-operators.md has costs and limits. */
#ifndef TEMPER_OPS_H
#define TEMPER_OPS_H

#include "temper/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The values are GGUF's. */
typedef int32_t temper_dtype;
enum { TEMPER_F32 = 0, TEMPER_F16 = 1, TEMPER_I32 = 26, TEMPER_BF16 = 30 };

/* A view of the caller's memory. This struct will never grow. */
typedef struct temper_tensor {
  void* data; /* The element whose indices are all zero. Only a call's `out` is written. */
  temper_dtype dtype;
  int32_t rank;           /* At most 6. */
  const int64_t* shape;   /* From the outermost axis. None may be 0. */
  const int64_t* strides; /* In elements, and of any sign. Null for row-major order. */
} temper_tensor;

/* A device, opened for the operators: it holds their compiled calls and their scratch memory. Threads may share it. */
typedef struct temper_ops temper_ops;

typedef struct temper_ops_options {
  size_t struct_size;
  int64_t threads; /* For the CPU. The default, 0, takes one a physical core. */
} temper_ops_options;

/* Each `init` fills in the defaults: pass it sizeof *options. Null options stand for the defaults too. */
TEMPER_API void temper_ops_options_init(temper_ops_options* options, size_t size);

/* `device` is "cpu", "cuda" or "cuda:N", where N is CUDA's own number. A GPU is used in its primary context. */
TEMPER_API temper_status temper_ops_open(const char* device, const temper_ops_options* options, temper_ops** ops);
/* Waits for the device. Its matrices may outlive it. Null is ignored. */
TEMPER_API void temper_ops_close(temper_ops* ops);

/* In each operator `stream` is a cudaStream_t, or null for the CPU, where the call runs to its end. On CUDA the work
 * joins that stream, and the tensors' memory must last until it is done. `out` may overlap the inputs. */

typedef struct temper_softmax_options {
  size_t struct_size;
  const temper_tensor* mask; /* Floats that broadcast to the shape of x, or null. */
  float scale;               /* Default 1. */
  int32_t log;               /* Not 0 gives the logarithms. */
} temper_softmax_options;

TEMPER_API void temper_softmax_options_init(temper_softmax_options* options, size_t size);

/* softmax(x * scale + mask) along the last axis. `out` has the type and shape of x. */
TEMPER_API temper_status temper_ops_softmax(temper_ops* ops, const temper_tensor* x,
                                            const temper_softmax_options* options, const temper_tensor* out,
                                            void* stream);

typedef int32_t temper_reduction;
enum {
  TEMPER_REDUCE_SUM = 0,
  TEMPER_REDUCE_MEAN = 1,
  TEMPER_REDUCE_MIN = 2,
  TEMPER_REDUCE_MAX = 3,
  TEMPER_REDUCE_ARGMIN = 4,
  TEMPER_REDUCE_ARGMAX = 5
};

/* `out` has the shape of x without `axes`, of which a negative one counts from the last. It has the type of x, or for
 * ARGMIN and ARGMAX is I32: the first row-major index over the reduced axes. */
TEMPER_API temper_status temper_ops_reduce(temper_ops* ops, const temper_tensor* x, temper_reduction reduction,
                                           const int32_t* axes, size_t axis_count, const temper_tensor* out,
                                           void* stream);

/* a [..., m, k] times b [..., k, n], both of one float type, with leading axes broadcast. `out` is [..., m, n], of any
 * float type. It is fastest if b is the transpose of a row-major [..., n, k], as a layer's weights are. */
TEMPER_API temper_status temper_ops_matmul(temper_ops* ops, const temper_tensor* a, const temper_tensor* b,
                                           const temper_tensor* out, void* stream);

/* A constant matrix on a device, in the order that its kernels read. */
typedef struct temper_quantized_matrix temper_quantized_matrix;

/* `blocks` is host memory with `outputs` rows of `inputs` weights as a GGUF file holds them, in a `format` such as
 * "Q4_K". It is not needed after this returns. */
TEMPER_API temper_status temper_quantized_matrix_create(temper_ops* ops, const char* format, int64_t outputs,
                                                        int64_t inputs, const void* blocks, size_t bytes,
                                                        temper_quantized_matrix** matrix);
/* Waits for the calls that use it. Null is ignored. */
TEMPER_API void temper_quantized_matrix_free(temper_quantized_matrix* matrix);

/* x [..., inputs] times the transpose of the matrix, on the matrix's device. `out` is [..., outputs]. */
TEMPER_API temper_status temper_ops_quantized_matmul(const temper_tensor* x, const temper_quantized_matrix* matrix,
                                                     const temper_tensor* out, void* stream);

typedef struct temper_attention_options {
  size_t struct_size;
  /* Floats that broadcast to [batch, 1, queries, keys] and are added to the scores, or null. Not with `causal`. */
  const temper_tensor* mask;
  float scale;    /* Positive. The default, 0, stands for 1 / sqrt(head size). */
  int32_t causal; /* Not 0: the queries are the last positions, and none sees a later key. */
} temper_attention_options;

TEMPER_API void temper_attention_options_init(temper_attention_options* options, size_t size);

/* q is [batch, heads, queries, size], k [batch, kv_heads, keys, size] and v [batch, kv_heads, keys, value size], all of
 * one float type. Head h reads KV head h / (heads / kv_heads). `out` is [batch, heads, queries, value size]. */
TEMPER_API temper_status temper_ops_attention(temper_ops* ops, const temper_tensor* q, const temper_tensor* k,
                                              const temper_tensor* v, const temper_attention_options* options,
                                              const temper_tensor* out, void* stream);

/* Multi-head latent attention in its absorbed form. q is [batch, heads, queries, size], and `kv` [batch, keys, size]
 * has the keys of all heads. Their values are the first `latent` elements of those, where `out` is [batch, heads,
 * queries, latent]. The scale has no default: it comes from a head size that these shapes do not show. */
TEMPER_API temper_status temper_ops_mla(temper_ops* ops, const temper_tensor* q, const temper_tensor* kv,
                                        const temper_attention_options* options, const temper_tensor* out,
                                        void* stream);

#ifdef __cplusplus
}
#endif

#endif
