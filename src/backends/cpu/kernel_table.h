#pragma once

// The boundary between the host code, which runs on any CPU, and kernels/, which is compiled for each instruction set.
// Only plain data and function pointers cross it.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace temper::cpu {

// Activations are prepared, and multiplied, in tiles of this many rows.
constexpr int kTileRows = 4;

// The block formats that have kernels of their own.
#define TEMPER_PANEL_FORMATS(X) \
  X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS)

// A block of a format that has no kernel of its own, after the shared decoder.
template <int Weights>
struct DecodedBlock {
  float scale;
  int8_t codes[Weights];
};

// Some panels of a matrix (see panels.h) times some rows.
struct ProductArgs {
  const std::byte* panels;
  int64_t panel_bytes;
  int panel_count;
  int64_t blocks;                // Along the inputs.
  const std::byte* activations;  // [tiles][blocks][kTileRows], from Product::prepare.
  int rows;
  float* sums;  // Receives whole tiles of rows and whole strips of panels.
  int64_t sums_stride;
  int prefetch_bytes;  // Direct products: how far ahead to fetch weights.
  int strip_bytes;     // Tiled products: how much of a strip to expand at once, into `workspace`.
  std::byte* workspace;
  const std::byte* next_panels;  // Tiled products: a guess at the next call's `panels`, or null.
};

// Bounds one block of a strip, expanded. A tiled product needs a workspace of at least this.
constexpr int kMaxExpandedBytes = 24 << 10;

// One way to multiply by weights of one type. All products of a type give the same bits.
struct Product {
  int strip_panels;      // Panels that it multiplies at once.
  int block_inputs;      // Inputs that are rounded together.
  int activation_bytes;  // Of one row's block.
  // Converts up to kTileRows rows of `inputs` floats into one tile.
  void (*prepare)(const float* x, int64_t inputs, int rows, std::byte* tile);
  void (*multiply)(const ProductArgs&);
};

struct Products {
  Product direct;  // Unpacks weights in registers, again for each tile of rows.
  Product tiled;   // Unpacks weights once, into the cache.
};

// out = (sums + bias) + residual, or with a gate silu(sums + bias) * (up + up_bias) + residual. Null means absent.
struct EpilogueArgs {
  const float* sums;
  const float* bias;
  const float* up;
  const float* up_bias;
  int64_t sums_stride;
  const float* residual;
  float* out;
  int64_t out_stride;  // Of `residual` too.
  int rows;
  int columns;
};

struct NormArgs {
  const float* x;
  const float* gain;
  const float* bias;  // Optional.
  float* out;
  int64_t width;
  float epsilon;
  bool centre;
};

// The keys or the values of one KV head.
struct HeadCache {
  const std::byte* first_page;
  int64_t page_stride;
  DType dtype;
  int dim;
};

// A softmax over some keys, not yet normalised. `value_dim` weighted sums of values follow it in memory.
struct alignas(64) SoftmaxState {
  float largest;  // Score.
  float total;    // Of exp(score - largest).
};

struct AttentionQuery {
  const float* scaled;  // [key_dim], times the scale of the scores.
  int position;         // The last that it may see.
  const float* mask;    // By position, or null.
  SoftmaxState* state;  // Overwritten.
};

// Some queries, in order of position, against some pages of one sequence.
struct AttentionArgs {
  HeadCache keys;
  HeadCache values;
  const int32_t* pages;  // The sequence's.
  int first_page;
  int end_page;
  const AttentionQuery* queries;
  int query_count;
  int window;
  float softcap;
  bool expand;      // Converts an f16 page to floats once, as other types always are, and not for each few queries.
  float* scores;    // Workspace, [query_count][kPageTokens].
  float* expanded;  // Workspace, [kPageTokens][the larger dim], and for a latent cache panels of queries.
};

// Sampling keeps the largest logit of each chunk of this many, to skip most of the vocabulary.
constexpr int kLogitChunk = 64;

struct DeltaKernels;   // In delta_kernels.h.
struct TensorKernels;  // In tensor_kernels.h.

struct Kernels {
  const char* name;
  int lanes;  // Floats in a vector, and so rows in a panel.
  // Null for a format that has no kernel of its own. Those go through `decoded`, as DecodedBlocks of 16 or 32.
  const Products* (*products)(DType dtype);
  const Products* (*decoded)(int block_weights);
  void (*epilogue)(const EpilogueArgs&);
  void (*normalise)(const NormArgs&);
  void (*attend)(const AttentionArgs&);
  // `count` is a multiple of 16.
  void (*narrow_to_f16)(const float* values, int count, std::byte* halves);
  // Copies logits, padded to whole chunks. NaN and the padding become minus infinity.
  void (*copy_logits)(const float* logits, int64_t count, float* copy);
  void (*chunk_maxima)(const float* logits, int64_t chunks, float* maxima);
  // weights = exp(logits - best), for whole chunks. Returns their sum.
  double (*exponentiate)(const float* logits, int64_t chunks, float best, float* weights);
  // For measuring limits: reads a multiple of 256 bytes, and does nothing but multiply, returning the operations done.
  uint32_t (*read_memory)(const std::byte* bytes, int64_t count);
  double (*spin_multipliers)(int64_t rounds);
  const TensorKernels* tensors;
  const DeltaKernels* delta;
};

}  // namespace temper::cpu
