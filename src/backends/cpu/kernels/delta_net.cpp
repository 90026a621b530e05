// A head's matrix lies in strips of value columns, [strip][key][column], and a strip stays in the first-level cache
// for all of a call's rows. Lanes are columns, so the recurrence needs no horizontal sum.

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/vector.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

void convolve(const ConvolveArgs& args) {
  for (int channel = 0; channel < args.channels; channel += kLanes) {
    F32 sum = {};
    TEMPER_UNROLL
    for (int tap = 0; tap < kDeltaTaps; ++tap) {
      if (args.inputs[tap] == nullptr) continue;
      sum = fma(load<F32>(args.taps + tap * args.channels + channel), load<F32>(args.inputs[tap] + channel), sum);
    }
    store(args.out + channel, silu(sum));
  }
}

template <int Vectors>
class Strip {
 public:
  static constexpr int kColumns = Vectors * kLanes;

  Strip(const RecurArgs& args, int column)
      : args_(args), column_(column), cells_(args.matrix + column * args.key_dim) {}

  TEMPER_FORCE_INLINE void run() {
    const float* first_key = args_.rows[0].key;
    for (int i = 0; i < args_.settled; ++i) replay(args_.updates[i], first_key);
    // An update that changes nothing makes the copy, and finds the first prediction.
    for (F32& correction : corrections_) correction = F32{};
    sweep(args_.copy != nullptr ? args_.copy : cells_, first_key, 1, first_key, first_key);
    for (int i = args_.settled; i < args_.update_count; ++i) replay(args_.updates[i], first_key);

    for (int i = 0; i < args_.row_count; ++i) {
      const DeltaRow& row = args_.rows[i];
      TEMPER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        corrections_[v] = (load<F32>(row.value + column_ + v * kLanes) - predicted_[v] * row.decay) * row.beta;
        store(row.corrections + column_ + v * kLanes, corrections_[v]);
      }
      sweep(cells_, row.key, row.decay, row.query, args_.rows[min(i + 1, args_.row_count - 1)].key);
      TEMPER_UNROLL
      for (int v = 0; v < Vectors; ++v) store(row.read + column_ + v * kLanes, read_[v]);
    }
  }

 private:
  TEMPER_FORCE_INLINE void replay(const DeltaUpdate& update, const float* next_key) {
    TEMPER_UNROLL
    for (int v = 0; v < Vectors; ++v) corrections_[v] = load<F32>(update.corrections + column_ + v * kLanes);
    sweep(cells_, update.key, update.decay, next_key, next_key);
  }

  // One pass applies an update, and multiplies the result by this row's query and by the next row's key.
  TEMPER_FORCE_INLINE void sweep(float* target, const float* key, float decay, const float* query,
                                 const float* next_key) {
    F32 read[Vectors] = {};
    F32 predicted[Vectors] = {};
    F32 corrections[Vectors];
    TEMPER_UNROLL
    for (int v = 0; v < Vectors; ++v) corrections[v] = corrections_[v];
    const float* source = cells_;
    const int64_t key_dim = args_.key_dim;
#pragma GCC unroll 2
    for (int64_t i = 0; i < key_dim; ++i) {
      const F32 factors[] = {splat(key[i]), splat(query[i]), splat(next_key[i])};
      TEMPER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const F32 cell = fma(factors[0], corrections[v], load<F32>(source + i * kColumns + v * kLanes) * decay);
        store(target + i * kColumns + v * kLanes, cell);
        read[v] = fma(factors[1], cell, read[v]);
        predicted[v] = fma(factors[2], cell, predicted[v]);
      }
    }
    cells_ = target;
    TEMPER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      read_[v] = read[v];
      predicted_[v] = predicted[v];
    }
  }

  const RecurArgs& args_;
  int column_;
  float* cells_;
  F32 corrections_[Vectors] = {};
  F32 read_[Vectors] = {};
  F32 predicted_[Vectors] = {};
};

void recur(const RecurArgs& args) {
  using Narrow = Strip<16 / kLanes>;
  using Wide = Strip<max(16 / kLanes, 2)>;
  int column = 0;
  for (; column + Wide::kColumns <= args.value_dim; column += Wide::kColumns) Wide(args, column).run();
  if (column < args.value_dim) Narrow(args, column).run();
}

float inner_product(const float* left, const float* right, int64_t count) {
  F32 sums = {};
  for (int64_t i = 0; i < count; i += kLanes) {
    sums = fma(load_first(left + i, count - i), load_first(right + i, count - i), sums);
  }
  return sum_lanes(sums);
}

void rescale(float* x, int count, float scale, float epsilon) {
  const float factor = scale / __builtin_sqrtf(inner_product(x, x, count) + epsilon);
  for (int i = 0; i < count; i += kLanes) store(x + i, load<F32>(x + i) * factor);
}

void gate(float* x, const float* gain, const float* z, int count) {
  for (int i = 0; i < count; i += kLanes) store(x + i, load<F32>(x + i) * load<F32>(gain + i) * silu(load<F32>(z + i)));
}

}  // namespace

constinit const DeltaKernels kDeltaKernels = {
    .convolve = convolve, .recur = recur, .rescale = rescale, .gate = gate, .inner_product = inner_product};

}  // namespace temper::cpu::TEMPER_ISA
