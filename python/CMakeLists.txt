# The Python package, laid out in build/python as a wheel lays it out.

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/temper)

# nanobind's runtime comes from the package nanobind-backend, so one build serves every Python from 3.11 on.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(temper_python BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11 NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(temper_python PRIVATE temper::temper Threads::Threads)
set_target_properties(temper_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(temper_python temper_launcher)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/temper temper/*.py temper/*.pyi temper/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/temper/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/launcher/temper ${package}/bin/temper SYMBOLIC)

# The compiled files of a wheel. They lie as in any installation, so that the program finds the library in the same way.
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
set_target_properties(temper_python PROPERTIES INSTALL_RPATH ${TEMPER_ORIGIN}/bin/${TEMPER_BIN_TO_LIB})
install(TARGETS temper_python DESTINATION temper ${in_wheel})
install(TARGETS temper_launcher DESTINATION temper/bin ${in_wheel})
install(TARGETS temper_library LIBRARY DESTINATION temper/bin/${TEMPER_BIN_TO_LIB} ${in_wheel} NAMELINK_SKIP)
