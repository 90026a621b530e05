#pragma once

// A CUDA device's side of a model that lies on several: see dispatch/segment.h.

#include "backends/cuda/builder.h"

namespace temper::cuda {

enum class Direction { Receive, Send };

void record_transfers(Builder& builder, std::span<const Transfer> transfers, Direction direction);

double measure_bus(const std::shared_ptr<const Gpu>& gpu);
bool can_borrow_weights(const Op& op);
int64_t weight_bytes(const Op& op, std::span<const Weight> weights);
int64_t workspace_bytes(const Op& op);

}  // namespace temper::cuda
