temper_layer(models PUBLIC temper_ops temper_files temper_text PRIVATE nlohmann_json::nlohmann_json)
temper_tests(models temper_models)
