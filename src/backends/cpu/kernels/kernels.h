#pragma once

// The entries of this instruction set's table. kernel_table.h says what each does.

#include "backends/cpu/kernel_table.h"

namespace temper::cpu::TEMPER_ISA {

const Products* float_products(DType dtype);
const Products* integer_products(DType dtype);
const Products* decoded_products(int block_weights);
void epilogue(const EpilogueArgs& args);
void normalise(const NormArgs& args);
void attend(const AttentionArgs& args);
void narrow_to_f16(const float* values, int count, std::byte* halves);
void copy_logits(const float* logits, int64_t count, float* copy);
void chunk_maxima(const float* logits, int64_t chunks, float* maxima);
double exponentiate(const float* logits, int64_t chunks, float best, float* weights);
uint32_t read_memory(const std::byte* bytes, int64_t count);
double spin_multipliers(int64_t rounds);
extern const TensorKernels kTensorKernels;
extern const DeltaKernels kDeltaKernels;

}  // namespace temper::cpu::TEMPER_ISA
