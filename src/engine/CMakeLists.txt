temper_layer(engine PUBLIC temper_models temper_dispatch temper_text PRIVATE PkgConfig::PCRE2)
temper_tests(engine temper_engine temper_backends)
