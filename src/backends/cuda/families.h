#pragma once

#include "backends/cuda/builder.h"

namespace temper::cuda {

// Each adds one operator's kernel families, as they suit this GPU.
void add_gather(Kernels& kernels, const Gpu& gpu);
void add_norm(Kernels& kernels, const Gpu& gpu);
void add_linear(Kernels& kernels, const Gpu& gpu);
void add_rope_store(Kernels& kernels, const Gpu& gpu);
void add_attention(Kernels& kernels, const Gpu& gpu);
void add_latent(Kernels& kernels, const Gpu& gpu);  // LatentStore and HeadLinear.
void add_delta_net(Kernels& kernels, const Gpu& gpu);
void add_gate(Kernels& kernels, const Gpu& gpu);
void add_scatter(Kernels& kernels, const Gpu& gpu);
void add_sample(Kernels& kernels, const Gpu& gpu);
void add_softmax(Kernels& kernels, const Gpu& gpu);
void add_reduce(Kernels& kernels, const Gpu& gpu);
void add_matmul(Kernels& kernels, const Gpu& gpu);

}  // namespace temper::cuda
