#pragma once

#include <memory>
#include <span>
#include <vector>

#include "dispatch/backend.h"
#include "engine/adapter_scales.h"
#include "models/model.h"

namespace temper {

// The adapters' gains for each row of a run, on the device: F32 [rows, the model's gain columns]. All plans share it,
// and it is written only when a row's gains change, so that most steps upload nothing for their adapters.
class GainBuffer {
 public:
  GainBuffer(const Model& model, Backend& backend, int64_t most_rows);

  Value bind(Plan& plan, int64_t rows) const;
  // Later rows are padding, and keep what they had.
  void set(std::span<const AdapterScales* const> rows);

 private:
  std::span<const GainColumn> columns_;
  std::shared_ptr<Buffer> buffer_;   // Null for a model with no adapters.
  std::vector<AdapterScales> held_;  // What each row of the buffer was made from.
  std::vector<float> staged_;
};

}  // namespace temper
