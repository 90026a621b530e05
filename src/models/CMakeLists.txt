temper_layer(models PUBLIC temper_ops temper_files temper_text PRIVATE PkgConfig::PCRE2 nlohmann_json::nlohmann_json)
temper_tests(models temper_models)
