// A head's matrix lies in strips of value columns, [strip][key][column]. Lanes are columns, so nothing that touches it
// needs a horizontal sum.
//
// The recurrence takes four multiplications and a store for each cell and row. A chunk's rows all read the matrix as it
// was before them and then update it together, which takes three and next to no stores. With d(t, j) the decay from
// after row j to after row t, and S the matrix before row 0:
//
//   u[t]    = beta[t] (v[t] - d(t, -1) S^T k[t] - sum over j < t of d(t, j) (k[t] . k[j]) u[j])
//   read[t] = d(t, -1) S^T q[t] + sum over j <= t of d(t, j) (q[t] . k[j]) u[j]
//   S       = d(last, -1) S + sum over j of d(last, j) k[j] u[j]^T

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/kernels.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

void convolve(const ConvolveArgs& args) {
  constexpr int kAhead = 512;
  for (int channel = 0; channel < args.channels; channel += kLanes) {
    F32 sum = {};
    TEMPER_UNROLL
    for (int tap = 0; tap < kDeltaTaps; ++tap) {
      if (args.inputs[tap] == nullptr) continue;
      sum = fma(load<F32>(args.taps + tap * args.channels + channel), load<F32>(args.inputs[tap] + channel), sum);
    }
    prefetch(args.inputs[kDeltaTaps - 1] + channel + kAhead);
    prefetch(args.out + channel + kAhead);
    store(args.out + channel, silu(sum));
  }
}

// Calls visit<vectors>(column) for each strip.
template <class Visit>
TEMPER_FORCE_INLINE void for_strips(const DeltaMatrix& matrix, const Visit& visit) {
  constexpr int kNarrow = 16 / kLanes;
  constexpr int kWide = max(kNarrow, 2);
  int column = 0;
  for (; column + kWide * kLanes <= matrix.value_dim; column += kWide * kLanes)
    visit.template operator()<kWide>(column);
  if (column < matrix.value_dim) visit.template operator()<kNarrow>(column);
}

// A strip stays in the first-level cache for all of a call's rows.
template <int Vectors>
class Recurrence {
 public:
  static constexpr int kColumns = Vectors * kLanes;

  Recurrence(const RecurArgs& args, int column)
      : args_(args), column_(column), cells_(args.matrix.cells + column * args.matrix.key_dim) {}

  TEMPER_FORCE_INLINE void run() {
    for (int i = 0; i < args_.settled; ++i) replay(args_.updates[i], args_.updates[i].key);
    if (args_.row_count == 0) return;
    // An update that changes nothing makes the copy, and finds the first prediction.
    const float* first_key = args_.rows[0].key;
    for (F32& correction : corrections_) correction = F32{};
    sweep(args_.copy, first_key, 1, first_key, first_key);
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
    const int64_t key_dim = args_.matrix.key_dim;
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
  for_strips(args.matrix, [&]<int Vectors>(int column) { Recurrence<Vectors>(args, column).run(); });
}

class Chunk {
 public:
  explicit Chunk(const ChunkArgs& args) : args_(args) {
    const auto decayed = [](float share, float decay) { return share * decay < kLeastDecay ? 0 : share * decay; };
    for (int t = 0; t < args.count; ++t) {
      const DeltaRow& row = args.rows[t];
      kept_[t] = decayed(t > 0 ? kept_[t - 1] : 1, row.decay);
      for (int j = 0; j < t; ++j) shares_[j] = decayed(shares_[j], row.decay);
      shares_[t] = 1;
      for (int j = 0; j <= t && t >= args.known; ++j) {
        F32 with_key = {};
        F32 with_query = {};
        for (int i = 0; i < args.matrix.key_dim; i += kLanes) {
          const F32 earlier = load<F32>(args.rows[j].key + i);
          with_key = fma(load<F32>(row.key + i), earlier, with_key);
          with_query = fma(load<F32>(row.query + i), earlier, with_query);
        }
        predicts_[t][j] = shares_[j] * sum_lanes(with_key);
        reads_[t][j] = shares_[j] * sum_lanes(with_query);
      }
    }
  }

  template <int Vectors>
  void run_strip(int column) {
    float* cells = args_.matrix.cells + column * args_.matrix.key_dim;
    F32 predicted[kChunkRows][Vectors];
    F32 read[kChunkRows][Vectors];
    project(cells, &DeltaRow::key, predicted);
    project(cells, &DeltaRow::query, read);

    F32 corrections[kChunkRows][Vectors];
    TEMPER_UNROLL
    for (int t = 0; t < kChunkRows; ++t) {
      if (t == args_.count) return;
      const DeltaRow& row = args_.rows[t];
      TEMPER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int at = column + v * kLanes;
        if (t < args_.known) {
          corrections[t][v] = load<F32>(row.corrections + at);
          continue;
        }
        const auto add_rows = [&](F32 sum, const float* weights, int end) __attribute__((always_inline)) {
          TEMPER_UNROLL
          for (int j = 0; j < end; ++j) sum = fma(splat(weights[j]), corrections[j][v], sum);
          return sum;
        };
        corrections[t][v] =
            (load<F32>(row.value + at) - add_rows(predicted[t][v] * kept_[t], predicts_[t], t)) * row.beta;
        store(row.corrections + at, corrections[t][v]);
        store(row.read + at, add_rows(read[t][v] * kept_[t], reads_[t], t + 1));
      }
    }
    update(cells, corrections);
  }

 private:
  // The rows of a tile whose sums fill half of the registers.
  template <int Vectors>
  static constexpr int kTileHeight = min(kRegisters / 2 / Vectors, kChunkRows);

  // S^T times each new row's key, or its query.
  template <int Vectors>
  void project(const float* cells, const float* DeltaRow::* factor, F32 (&out)[kChunkRows][Vectors]) const {
    constexpr int kRows = kTileHeight<Vectors>;
    for (int first = args_.known / kRows * kRows; first < args_.count; first += kRows) {
      const float* factors[kRows];
      TEMPER_UNROLL
      for (int t = 0; t < kRows; ++t)
        factors[t] = args_.rows[min(max(first + t, args_.known), args_.count - 1)].*factor;
      FloatTile<kRows, Vectors> tile;
      for (int64_t i = 0; i < args_.matrix.key_dim; ++i) {
        tile.add_product([&](int t) { return factors[t][i]; },
                         [&](int v) { return load<F32>(cells + (i * Vectors + v) * kLanes); });
      }
      tile.write([&](int t) { return reinterpret_cast<float*>(out[first + t]); });
    }
  }

  template <int Vectors>
  void update(float* cells, F32 (&corrections)[kChunkRows][Vectors]) {
    constexpr int kRows = kTileHeight<Vectors>;
    for (int j = 0; j < kChunkRows; ++j) {
      for (F32& correction : corrections[j]) correction *= shares_[j];
    }
    for (int64_t first = 0; first < args_.matrix.key_dim; first += kRows) {
      const float* ahead = fetched_ < args_.ahead_count ? args_.ahead[fetched_++] : cells;
      const auto start = [&](int i) { return cells + (first + i) * Vectors * kLanes; };
      FloatTile<kRows, Vectors> tile;
      tile.read(start);
      tile.scale(kept_[kChunkRows - 1]);
#pragma GCC unroll 1
      for (int j = 0; j < kChunkRows; ++j) {
        prefetch_far(ahead + j * args_.matrix.value_dim / kChunkRows);
        const float* key = args_.rows[j].key + first;
        tile.add_product([&](int i) { return key[i]; }, [&](int v) { return corrections[j][v]; });
      }
      tile.write(start);
    }
  }

  const ChunkArgs& args_;
  int fetched_ = 0;                         // Of args_.ahead.
  float kept_[kChunkRows];                  // d(t, -1)
  float shares_[kChunkRows];                // d(last, j)
  float predicts_[kChunkRows][kChunkRows];  // d(t, j) (k[t] . k[j])
  float reads_[kChunkRows][kChunkRows];     // d(t, j) (q[t] . k[j])
};

void solve_chunk(const ChunkArgs& args) {
  Chunk chunk(args);
  for_strips(args.matrix, [&]<int Vectors>(int column) { chunk.run_strip<Vectors>(column); });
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

constinit const DeltaKernels kDeltaKernels = {.convolve = convolve,
                                              .recur = recur,
                                              .solve_chunk = solve_chunk,
                                              .rescale = rescale,
                                              .gate = gate,
                                              .inner_product = inner_product};

}  // namespace temper::cpu::TEMPER_ISA
