#pragma once

// The routes that generate nothing. Their forms are llama.cpp's.

#include "server/http.h"
#include "server/service.h"

namespace temper::server {

HttpResponse chat_page();
HttpResponse list_models(const Service& service);
HttpResponse describe_model(const Service& service);
HttpResponse list_properties(const Service& service);
HttpResponse list_adapters(const Service& service, const AdapterScales& scales);
HttpResponse list_metrics(const GeneratorStatistics& statistics, int64_t open_requests, int64_t refused_requests);

// These throw an Error for a bad body.
HttpResponse tokenize(const Service& service, const Json& body);
HttpResponse detokenize(const Service& service, const Json& body);
HttpResponse apply_template(const Service& service, Json body);

}  // namespace temper::server
