#pragma once

#include <memory>

#include "engine/engine_thread.h"
#include "server/http.h"
#include "server/order.h"

namespace temper::server {

// Runs an order on the engine's thread and answers it on the server's, from which it is called. `place` is held until
// the answer is complete. If the client hangs up, the work is cancelled before the next step.
void start_task(Order order, const Service& service, EngineThread& engine, HttpServer& http,
                const std::shared_ptr<Exchange>& exchange, std::shared_ptr<void> place);

}  // namespace temper::server
