#pragma once

// The stages that bring a direct call's arguments into the layouts of the kernels, and its result out.

#include "backends/cpu/builder.h"
#include "dispatch/direct.h"

namespace temper::cpu {

struct CopyEnd {
  Ref<std::byte> start;
  DType dtype;
};

void record_copy(Builder& builder, const CopyLayout& layout, const CopyEnd& source, const CopyEnd& target);
void record_paging(Builder& builder, const Call::Paging& paging, Ref<std::byte> keys, Ref<std::byte> values);

}  // namespace temper::cpu
