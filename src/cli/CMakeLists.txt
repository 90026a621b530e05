# Commands register themselves, as back ends do, so their objects are linked whole.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(temper_cli OBJECT ${sources})
target_link_libraries(temper_cli PRIVATE temper_backends temper_tuner temper_engine temper_server CLI11::CLI11
                                         PkgConfig::EDIT nlohmann_json::nlohmann_json)
set_source_files_properties(program.cpp PROPERTIES COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")
set_source_files_properties(parser.cpp tune_files.cpp tune_measure.cpp PROPERTIES
                            COMPILE_OPTIONS -O0)  # They run once, and are slow to optimise.

add_executable(temper main.cpp)
target_link_libraries(temper PRIVATE temper_cli temper_backends)
set_target_properties(temper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
