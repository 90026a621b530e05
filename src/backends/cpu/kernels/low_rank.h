#pragma once

#include "backends/cpu/tensor_kernels.h"

namespace temper::cpu::TEMPER_ISA {

const LowRankKernels* low_rank(DType dtype);

}  // namespace temper::cpu::TEMPER_ISA
