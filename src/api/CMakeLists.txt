# The C API. The shared library that holds it is made in cmake/library.cmake.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(temper_api OBJECT ${sources})
target_include_directories(temper_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(temper_api PUBLIC temper_engine PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(boundary.cpp PROPERTIES COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")

temper_tests(api temper::temper temper_models)
