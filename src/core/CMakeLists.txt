temper_layer(core PUBLIC fmt::fmt Threads::Threads)
target_include_directories(temper_core PUBLIC ${PROJECT_SOURCE_DIR}/src)
temper_tests(core temper_core)
