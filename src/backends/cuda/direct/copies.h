#pragma once

// The launches that bring a direct call's arguments into the layouts of the kernels, and its result out.

#include <functional>
#include <span>

#include "backends/cuda/builder.h"
#include "dispatch/direct.h"

namespace temper::cuda {

// Takes the addresses of one run's arguments.
using ArgumentLaunch = std::function<void(const Gpu&, std::span<std::byte* const>)>;

ArgumentLaunch copy_in(Builder& builder, const Call::Copy& copy);
ArgumentLaunch copy_out(Builder& builder, const Call::Copy& copy);
ArgumentLaunch page_in(Builder& builder, const Call::Paging& paging);

}  // namespace temper::cuda
