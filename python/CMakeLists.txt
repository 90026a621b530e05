# The Python package, laid out in build/python as a wheel lays it out.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/temper)

# nanobind's runtime comes from the package nanobind-backend, so one build serves every Python from 3.10 on.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(temper_python BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(temper_python PRIVATE temper::temper Threads::Threads)
set_target_properties(temper_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(temper_python temper_launcher)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/temper temper/*.py temper/*.pyi temper/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/temper/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/launcher/temper ${package}/bin/temper SYMBOLIC)
