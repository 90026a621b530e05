#pragma once

// Every block format. quant/block.h says what each provides.

#include "quant/formats/iq1_m.h"
#include "quant/formats/iq1_s.h"
#include "quant/formats/iq2_s.h"
#include "quant/formats/iq2_xs.h"
#include "quant/formats/iq2_xxs.h"
#include "quant/formats/iq3_s.h"
#include "quant/formats/iq3_xxs.h"
#include "quant/formats/iq4_nl.h"
#include "quant/formats/iq4_xs.h"
#include "quant/formats/mxfp4.h"
#include "quant/formats/nvfp4.h"
#include "quant/formats/q1_0.h"
#include "quant/formats/q2_0.h"
#include "quant/formats/q2_k.h"
#include "quant/formats/q3_k.h"
#include "quant/formats/q4_0.h"
#include "quant/formats/q4_1.h"
#include "quant/formats/q4_k.h"
#include "quant/formats/q5_0.h"
#include "quant/formats/q5_1.h"
#include "quant/formats/q5_k.h"
#include "quant/formats/q6_k.h"
#include "quant/formats/q8_0.h"
#include "quant/formats/tq1_0.h"
#include "quant/formats/tq2_0.h"

#ifndef __METAL_VERSION__

#include "core/dtype.h"

namespace temper::quant {

#define TEMPER_DESCRIBE(name, id, weights, bytes) \
  static_assert(name::kWeights == (weights) && sizeof(name::Block) == (bytes) && alignof(name::Block) == 1);
TEMPER_BLOCK_FORMATS(TEMPER_DESCRIBE)
#undef TEMPER_DESCRIBE

[[noreturn]] void throw_not_a_block_format(DType dtype);

// Returns visitor(Format{}) for the block format `dtype`.
template <class Visitor>
decltype(auto) visit_format(DType dtype, Visitor&& visitor) {
  switch (dtype) {
#define TEMPER_CASE(name, id, weights, bytes) \
  case DType::name:                           \
    return visitor(name{});
    TEMPER_BLOCK_FORMATS(TEMPER_CASE)
#undef TEMPER_CASE
    default:
      throw_not_a_block_format(dtype);
  }
}

}  // namespace temper::quant

#endif
