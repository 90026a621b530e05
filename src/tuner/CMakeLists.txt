temper_layer(tuner PUBLIC temper_dispatch PRIVATE Threads::Threads nlohmann_json::nlohmann_json)

# The reference registers itself as the other back ends do, so its driver is linked whole.
add_library(temper_reference OBJECT reference_driver.cpp)
target_link_libraries(temper_reference PUBLIC temper_tuner)
target_link_libraries(temper_backends INTERFACE temper_reference $<TARGET_OBJECTS:temper_reference>)

temper_tests(tuner temper_tuner temper_backends)

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O1)  # Mostly lists, which are slow to optimise.
# These run once, between timings, and are slow to optimise.
set_source_files_properties(grid.cpp pool.cpp report.cpp sweep.cpp sweep_log.cpp PROPERTIES COMPILE_OPTIONS -O0)
