#pragma once

#include "engine/engine.h"

namespace temper {

// Replaces each zero by its default: for the context, the trained one, cut to fit. Throws OutOfMemory if the weights
// and the cache cannot fit. Call it before the back end holds any of the model.
EngineOptions fit_to_device(const Model& model, const Backend& backend, EngineOptions options);

}  // namespace temper
