temper_layer(text PUBLIC temper_files PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC nlohmann_json::nlohmann_json)
temper_tests(text temper_text nlohmann_json::nlohmann_json)
