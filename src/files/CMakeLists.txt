temper_layer(files PUBLIC temper_core temper_quant PRIVATE CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
temper_tests(files temper_files nlohmann_json::nlohmann_json)
