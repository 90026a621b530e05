// Every kernel. The build flattens this file into the source that it embeds.

#include "backends/metal/shaders/attention_tiled.metal"
#include "backends/metal/shaders/attention_vector.metal"
#include "backends/metal/shaders/experts.metal"
#include "backends/metal/shaders/gather.metal"
#include "backends/metal/shaders/norm.metal"
#include "backends/metal/shaders/probe.metal"
#include "backends/metal/shaders/product.metal"
#include "backends/metal/shaders/reduce.metal"
#include "backends/metal/shaders/rope_store.metal"
#include "backends/metal/shaders/sample.metal"
#include "backends/metal/shaders/softmax.metal"
