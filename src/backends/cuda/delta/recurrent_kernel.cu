// A block takes one head of one sequence through up to kLogRows rows, with the matrix in registers. Eight lanes share
// two value columns, so the recurrence needs no barrier. Reading the matrix, replaying its log and storing it again
// need nothing from this step, and so overlap the projection.

#include "backends/cuda/delta/head.cuh"

namespace temper::cuda {
namespace {

constexpr int kKeyLanes = 8;
constexpr int kLaneKeys = kHeadSize / kKeyLanes;
static_assert(kRecurrentThreads == kKeyLanes * kHeadSize / 2 && kRecurrentThreads == kLogRows * kWarpLanes);

// A replayed update borrows `key`, `value` and `decay`. A row's value is replaced by what it reads.
struct alignas(16) Row {
  float parts[3][kHeadSize];
  float beta;
  float decay;
};

// A lane's keys come in runs of four, so that its eight lanes cover a line of memory.
struct Keys {
  float elements[kLaneKeys] = {};

  TEMPER_DEVICE_INLINE static int place(int i) { return kKeyLanes * i + 4 * (threadIdx.x % kKeyLanes); }

  TEMPER_DEVICE_INLINE static Keys load(const float* source, int size = kHeadSize) {
    Keys keys;
#pragma unroll
    for (int i = 0; i < kLaneKeys; i += 4) {
      if (place(i) < size) load_floats<float, 4>(keys.elements + i, source, place(i));
    }
    return keys;
  }

  TEMPER_DEVICE_INLINE void store(float* target, int size) const {
#pragma unroll
    for (int i = 0; i < kLaneKeys; i += 4) {
      if (place(i) < size) store_floats<float, 4>(target, place(i), elements + i);
    }
  }

  TEMPER_DEVICE_INLINE float dot(const Keys& other) const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) sums[i % 2] = fmaf(elements[i], other.elements[i], sums[i % 2]);
    return warp_reduce<kKeyLanes>(sums[0] + sums[1], Sum{});
  }

  TEMPER_DEVICE_INLINE void update(float decay, const Keys& key, float correction) {
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) elements[i] = updated(elements[i], decay, key.elements[i], correction);
  }
};

// One channel's convolution, in the hands of one thread.
class Convolution {
 public:
  TEMPER_DEVICE_INLINE Convolution(const DeltaParams& p, const StateSpan& span, int head) : p_(p), span_(span) {
    const int part = threadIdx.x / kHeadSize;
    const Channels channels(p.shape, head, min(part, kValue));
    channel_ = channels.first + threadIdx.x % kHeadSize;
    present_ = part <= kValue && threadIdx.x % kHeadSize < channels.count;
    owned_ = present_ && channels.owned;
#pragma unroll
    for (int tap = 0; tap < kConvTaps; ++tap) {
      const int position = span.position - (kConvTaps - 1) + tap;
      taps_[tap] = present_ ? p.taps[tap * p.shape.channels() + channel_] : 0;
      if (tap + 1 < kConvTaps) window_[tap] = present_ && position >= 0 ? history(span.from, position) : 0;
    }
  }

  template <class X>
  TEMPER_DEVICE_INLINE void run(Row* rows) {
    constexpr int kGroup = 4;  // Rows whose loads are in flight together.
#pragma unroll
    for (int tap = 0; tap + 1 < kConvTaps; ++tap) {
      const int position = span_.position - (kConvTaps - 1) + tap;
      if (owned_ && span_.from != span_.to && position >= 0) history(span_.to, position) = window_[tap];
    }
    for (int first = 0; first < span_.row_count; first += kGroup) {
      X inputs[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        inputs[i] =
            present_ && first + i < span_.row_count ? *element<X>(p_.x, span_.first_row + first + i, channel_) : X{};
      }
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (first + i >= span_.row_count) break;
        window_[kConvTaps - 1] = inputs[i];
        if (owned_) history(span_.to, span_.position + first + i) = window_[kConvTaps - 1];
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < kConvTaps; ++tap) {
          sum = fmaf(taps_[tap], window_[tap], sum);
          if (tap + 1 < kConvTaps) window_[tap] = window_[tap + 1];
        }
        rows[first + i].parts[threadIdx.x / kHeadSize][threadIdx.x % kHeadSize] = silu(sum);
      }
    }
  }

 private:
  TEMPER_DEVICE_INLINE float& history(int slot, int position) const {
    return slot_of(p_, slot)[p_.shape.history_offset(position) + channel_];
  }

  const DeltaParams& p_;
  const StateSpan& span_;
  int channel_;
  bool present_;
  bool owned_;
  float taps_[kConvTaps];
  float window_[kConvTaps];
};

template <class X>
__global__ void __launch_bounds__(kRecurrentThreads) recurrent(const __grid_constant__ DeltaParams p) {
  __shared__ Row rows[kLogRows];
  let_next_kernel_start();
  const StateSpan span = p.sequences[blockIdx.y];
  if (span.row_count == 0) return leave_idle();
  if (!p.states_ready) wait_for_inputs();

  const int head = blockIdx.x;
  const int key_dim = p.shape.key_dim;
  const int value_dim = p.shape.value_dim;
  const int column = threadIdx.x / kKeyLanes * 2;
  const int64_t cells = p.shape.matrix_offset(head) + column * key_dim;
  const int column_keys = column < value_dim ? key_dim : 0;
  float* const target = slot_of(p, span.to);
  Keys matrix[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    matrix[i] = Keys::load(slot_of(p, span.from) + cells + i * key_dim, span.stored > 0 ? column_keys : 0);
  }
  const auto store_matrix = [&] {
#pragma unroll
    for (int i = 0; i < 2; ++i) matrix[i].store(target + cells + i * key_dim, column_keys);
  };

  // Where the work is by rows, each warp has one.
  const int own = warp_index();
  Row& own_row = rows[own];
  if (span.stored + own < span.position) {
    const float* update = slot_of(p, span.from) + p.shape.log_offset(head, span.stored + own);
    const WarpHead key = WarpHead::load(update, key_dim);
    const WarpHead corrections = WarpHead::load(update + key_dim, value_dim);
    own_row.decay = update[key_dim + value_dim];
    key.store(own_row.parts[kKey], kHeadSize);
    corrections.store(own_row.parts[kValue], kHeadSize);
  }
  Convolution convolution(p, span, head);
  const WarpHead gain = WarpHead::load(p.gain, value_dim);
  __syncthreads();

  const auto replay = [&](int first, int end) {
    for (const Row* row = rows + (first - span.stored); row < rows + (end - span.stored); ++row) {
      const Keys key = Keys::load(row->parts[kKey]);
#pragma unroll
      for (int i = 0; i < 2; ++i) matrix[i].update(row->decay, key, row->parts[kValue][column + i]);
    }
  };
  replay(span.stored, span.settled);
  if (p.logged && (span.settled > span.stored || span.from != span.to)) store_matrix();
  replay(span.settled, span.position);
  __syncthreads();
  wait_for_inputs();

  const bool has_row = own < span.row_count;
  const WarpHead z = has_row ? load_z<X>(p, span.first_row + own, head) : WarpHead{};
  if (const int row = threadIdx.x - 3 * kHeadSize; row < 0) {
    convolution.run<X>(rows);
  } else if (row < span.row_count) {
    const Rates rates = rates_of<X>(p, span.first_row + row, head);
    rows[row].beta = rates.beta;
    rows[row].decay = expf(rates.log_decay);
  }
  __syncthreads();

  if (has_row) {
    WarpHead query = WarpHead::load(own_row.parts[kQuery], kHeadSize);
    WarpHead key = WarpHead::load(own_row.parts[kKey], kHeadSize);
    query.rescale(1, kDeltaLengthEpsilon);
    key.rescale(1, kDeltaLengthEpsilon);
    query.store(own_row.parts[kQuery], kHeadSize);
    key.store(own_row.parts[kKey], kHeadSize);
    if (p.logged) {
      float* update = target + p.shape.log_offset(head, span.position + own);
      key.store(update, key_dim);
      update[key_dim + value_dim] = own_row.decay;
    }
  }
  __syncthreads();

  for (int index = 0; index < span.row_count; ++index) {
    Row& row = rows[index];
    const Keys key = Keys::load(row.parts[kKey]);
    const Keys query = Keys::load(row.parts[kQuery]);
    float corrections[2];
    float read[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      corrections[i] = row.beta * fmaf(-row.decay, matrix[i].dot(key), row.parts[kValue][column + i]);
      matrix[i].update(row.decay, key, corrections[i]);
      read[i] = matrix[i].dot(query);
    }
    __syncwarp();
    if (threadIdx.x % kKeyLanes == 0 && column < value_dim) {
      store_floats<float, 2>(row.parts[kValue], column, read);
      if (p.logged) {
        store_floats<float, 2>(target + p.shape.log_offset(head, span.position + index), key_dim + column, corrections);
      }
    }
  }
  if (!p.logged) store_matrix();
  __syncthreads();

  if (has_row)
    store_gated_norm(p, span.first_row + own, head, WarpHead::load(own_row.parts[kValue], value_dim), z, gain);
}

}  // namespace

Kernel<DeltaParams> recurrent_kernel(bool half_x) { return half_x ? recurrent<half> : recurrent<float>; }

}  // namespace temper::cuda
