#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/vector_types.h"

#define TEMPER_QUOTE(name) #name
#define TEMPER_NAME_OF(isa) TEMPER_QUOTE(isa)

namespace temper::cpu::TEMPER_ISA {
namespace {

const Products* products(DType dtype) {
  const Products* floats = float_products(dtype);
  return floats != nullptr ? floats : integer_products(dtype);
}

}  // namespace

extern constinit const Kernels kKernels = {
    .name = TEMPER_NAME_OF(TEMPER_ISA),
    .lanes = kLanes,
    .products = products,
    .decoded = decoded_products,
    .epilogue = epilogue,
    .normalise = normalise,
    .attend = attend,
    .narrow_to_f16 = narrow_to_f16,
    .copy_logits = copy_logits,
    .chunk_maxima = chunk_maxima,
    .exponentiate = exponentiate,
    .read_memory = read_memory,
    .spin_multipliers = spin_multipliers,
    .tensors = &kTensorKernels,
    .delta = &kDeltaKernels,
};

}  // namespace temper::cpu::TEMPER_ISA
