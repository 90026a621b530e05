pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

temper_layer(text PUBLIC temper_files PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC nlohmann_json::nlohmann_json)
temper_tests(text temper_text nlohmann_json::nlohmann_json)
