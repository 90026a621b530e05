#include "models/convert.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>

#include "core/error.h"
#include "core/log.h"
#include "models/architecture.h"
#include "models/gguf_order.h"
#include "models/stacks.h"
#include "quant/codec.h"

namespace temper {
namespace {

// The work of one thread at a time, and whole blocks of every format. Memory in use is a few of these a thread.
constexpr int64_t kPieceWeights = 1 << 20;
constexpr float kLargestF16 = 65504;
constexpr uint32_t kQuantizationVersion = 2;

Metadata output_metadata(const Checkpoint& source, const Mix& mix) {
  Metadata metadata = source.metadata;
  for (const char* key : {"split.no", "split.count", "split.tensors.count", "general.alignment"}) metadata.erase(key);
  metadata.set("general.file_type", mix.file_type);
  metadata.set("general.quantization_version", kQuantizationVersion);
  return metadata;
}

std::vector<GgufTensorInfo> output_tensors(const Checkpoint& source, const std::vector<Stack>& stacks, const Mix& mix) {
  std::vector<GgufTensorInfo> tensors;
  tensors.reserve(stacks.size());
  for (const Stack& stack : stacks) tensors.push_back({stack.name, stack.pieces[0]->dtype, stack.shape});
  if (const int odd = apply_mix(mix, source.metadata, tensors); odd > 0) {
    log_info("{} tensors have rows that {}'s blocks do not divide, and take a finer format", odd, mix.name);
  }
  const auto stays_faithful = [](const Stack& stack, const GgufTensorInfo& to) {
    const DType from = stack.pieces[0]->dtype;
    return from == to.dtype || !is_quantized(from) || !is_quantized(to.dtype);
  };
  if (!std::ranges::equal(stacks, tensors, stays_faithful)) {
    log_warning("{} is already quantized, and the errors add up; float weights give a better model", source.path);
  }
  return tensors;
}

// Block formats keep their scales in f16, so its range is theirs too.
void check_range(const HostTensor& tensor, DType dtype, std::span<const float> values) {
  if (dtype == DType::F32 || dtype == DType::BF16) return;
  const auto bad = std::ranges::find_if_not(values, [](float value) { return std::abs(value) <= kLargestF16; });
  if (bad != values.end()) fail("tensor {} holds {}, which {} cannot store", quote(tensor.name), *bad, name_of(dtype));
}

std::vector<std::byte> convert_piece(const Weight& tensor, DType dtype, int64_t first, int64_t count) {
  const auto from = tensor->bytes.subspan(size_bytes(tensor->dtype, first), size_bytes(tensor->dtype, count));
  std::vector<std::byte> to(size_bytes(dtype, count));
  if (dtype == tensor->dtype) {
    std::ranges::copy(from, to.begin());
  } else {
    std::vector<float> values(count);
    decode(tensor->dtype, from.data(), values);
    check_range(*tensor, dtype, values);
    encode_closest(dtype, values, to.data());
  }
  tensor->release_pages(from);
  return to;
}

}  // namespace

ConvertResult convert(const Checkpoint& source, const Mix& mix, const std::string& path,
                      const ConvertOptions& options) {
  source.require_not_at(path);
  // Refuses a folder with a tensor missing or misshapen.
  if (source.from_folder) load_model(source, {}, WithMtp::IfPresent);
  const std::vector<Stack> stacks = stacks_of(source);
  const std::vector<GgufTensorInfo> tensors = output_tensors(source, stacks, mix);
  ConvertResult result;
  for (const GgufTensorInfo& tensor : tensors) {
    result.weights += tensor.shape.elements();
    result.tensor_bytes += tensor.bytes();
  }

  GgufWriter writer(path, output_metadata(source, mix), tensors);
  std::deque<std::future<std::vector<std::byte>>> in_flight;
  int64_t written = 0;
  const auto write_oldest = [&] {
    const std::vector<std::byte> piece = in_flight.front().get();
    in_flight.pop_front();
    writer.write(piece);
    written += std::ssize(piece);
    options.on_progress(written, result.tensor_bytes);
  };
  for (size_t index = 0; index < tensors.size(); ++index) {
    for (const Weight& piece : stacks[index].pieces) {
      const Weight tensor = in_gguf_order(source, piece);
      const int64_t weights = tensor->shape.elements();
      for (int64_t first = 0; first < weights; first += kPieceWeights) {
        in_flight.push_back(std::async(std::launch::async, convert_piece, tensor, tensors[index].dtype, first,
                                       std::min(kPieceWeights, weights - first)));
        if (std::ssize(in_flight) >= options.threads) write_oldest();
      }
    }
  }
  while (!in_flight.empty()) write_oldest();
  result.file_bytes = writer.commit();
  return result;
}

}  // namespace temper
