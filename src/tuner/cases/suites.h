#pragma once

// Each operator has a file here. It turns a specification into a Case, and lists those to check and those to time.

#include <array>
#include <vector>

#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/rope_store.h"
#include "tuner/case.h"
#include "tuner/cases/paged_cache.h"

namespace temper {

using Cases = std::vector<Case>;

struct GatherSpec {
  DType format = DType::F32;
  bool from_activations = false;
  int64_t entries = 0;
  int64_t width = 0;
  int64_t rows = 0;
};

struct NormSpec {
  RowKind row_kind = RowKind::Prompt;
  NormKind kind = NormKind::Rms;
  int64_t rows = 0;
  int64_t width = 0;
  bool bias = false;
  int64_t skipped_columns = 0;  // Before x in each row of a wider tensor.
  float deviation = 1;
  float mean = 0;
};

struct LinearSpec {
  struct Matrix {
    DType format;
    int64_t outputs;
    int64_t rank = 0;  // Of its low-rank part.
  };
  RowKind row_kind = RowKind::Prompt;
  std::vector<Matrix> matrices;
  int64_t rows = 0;
  int64_t inputs = 0;
  bool gated = false;
  bool bias = false;
  bool residual = false;
  float magnitude = 1;  // Of the activations.
  DType low_rank_format = DType::F16;
  bool zero_gains = false;  // Even rows have no adapter, and odd rows only the later half of the ranks.
};

struct RopeStoreSpec {
  RowKind row_kind = RowKind::Prompt;
  HeadShape shape;
  int rows = 0;
  int padding_rows = 0;
  int pairs = 0;  // 0 turns the whole head.
  RopePairing pairing = RopePairing::Halves;
  bool norm = false;
  float magnitude = 1;
  bool gated = false;
};

struct AttentionSpec {
  enum class Scores { Random, FarBelowZero, Equal };
  RowKind row_kind = RowKind::Prompt;
  HeadShape shape;
  std::vector<SequenceShape> sequences;
  int padding_rows = 0;
  int window = 0;
  float softcap = 0;
  bool sinks = false;
  Scores scores = Scores::Random;
  int unused_pages = 0;  // Lie before those in use.
  bool mask = false;
  bool gates = false;
};

struct SampleSpec {
  enum class Rule { Greedy, Temperature, TopK, TopP, MinP, Chat, Mixed };
  enum class Logits { Random, Tied, Hostile };
  Rule rule = Rule::Greedy;
  int64_t rows = 0;
  int64_t vocabulary = 0;
  Logits logits = Logits::Random;
  bool adjusted = false;
};

struct SoftmaxSpec {
  enum class Scores { Random, FarBelowZero, Zeros, Hostile };
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t width = 0;
  float scale = 1;
  int64_t mask_rows = 0;
  DType mask_dtype = DType::F32;
  bool log = false;
  Scores scores = Scores::Random;
};

struct ReduceSpec {
  enum class Elements { Random, Ones, Tied, Hostile };
  ReduceKind kind = ReduceKind::Sum;
  DType dtype = DType::F32;
  Shape shape;
  std::vector<int> axes;
  Elements elements = Elements::Random;
};

struct MatmulSpec {
  DType a_dtype = DType::F32;
  DType b_dtype = DType::F32;
  DType out_dtype = DType::F32;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  std::vector<int64_t> a_batch;
  std::vector<int64_t> b_batch;
};

Case make_case(const GatherSpec& spec);
Case make_case(const NormSpec& spec);
Case make_case(const LinearSpec& spec);
Case make_case(const RopeStoreSpec& spec);
Case make_case(const AttentionSpec& spec);
Case make_case(const SampleSpec& spec);
Case make_case(const SoftmaxSpec& spec);
Case make_case(const ReduceSpec& spec);
Case make_case(const MatmulSpec& spec);

void add_gather_checks(Cases& cases);
void add_norm_checks(Cases& cases);
void add_linear_checks(Cases& cases);
void add_rope_store_checks(Cases& cases);
void add_attention_checks(Cases& cases);
void add_sample_checks(Cases& cases);
void add_softmax_checks(Cases& cases);
void add_reduce_checks(Cases& cases);
void add_matmul_checks(Cases& cases);
// Whole transformer blocks, which pass scratch between operators and invite fusion. They try `op`'s configurations.
void add_block_checks(Cases& cases, std::string_view op);

void add_gather_benchmarks(Cases& cases);
void add_norm_benchmarks(Cases& cases);
void add_linear_benchmarks(Cases& cases);
void add_rope_store_benchmarks(Cases& cases);
void add_attention_benchmarks(Cases& cases);
void add_sample_benchmarks(Cases& cases);
void add_softmax_benchmarks(Cases& cases);
void add_reduce_benchmarks(Cases& cases);
void add_matmul_benchmarks(Cases& cases);

inline constexpr std::array kRowKinds = {RowKind::Decode, RowKind::Prompt};
inline constexpr std::array kFloatTypes = {DType::F32, DType::F16, DType::BF16};
std::vector<DType> weight_formats();

// The models whose shapes are timed, and the widths of their steps.
struct ReferenceModel {
  int64_t width;
  int64_t hidden;
  int64_t vocabulary;
  HeadShape attention;
  bool head_norm;
  DType format;
  DType sensitive_format;  // Of the value, down and output matrices.
};

inline constexpr std::array kReferenceModels = {
    ReferenceModel{4096, 14336, 128256, {32, 8, 128, 128}, false, DType::Q4_K, DType::Q6_K},  // Llama-3.1-8B
    ReferenceModel{1024, 3072, 151936, {16, 8, 128, 128}, true, DType::F16, DType::F16},      // Qwen3-0.6B
};
inline constexpr std::array kStepWidths = {std::pair(RowKind::Decode, 1), std::pair(RowKind::Decode, 8),
                                           std::pair(RowKind::Decode, 32), std::pair(RowKind::Prompt, 512),
                                           std::pair(RowKind::Prompt, 4096)};

constexpr const char* name_of(RowKind kind) { return kind == RowKind::Decode ? "decode" : "prompt"; }
// " name" if the condition holds.
std::string flag(bool condition, std::string_view name);

// So many roundings of each row's largest element, for the first `rows` rows. Any others may hold anything.
Tolerance row_tolerance(const Value& out, int64_t rows, double roundings);

// Item `index` of a list that repeats for ever.
template <class List>
auto cyclic(const List& items, size_t index) {
  return *(std::begin(items) + index % std::size(items));
}

}  // namespace temper
