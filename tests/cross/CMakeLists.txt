# The NEON kernels alone, with the back end's own flags, so that a cross build is short and needs no libraries.
# tests/e2e/test_cpu.py builds this and runs it under QEMU.
cmake_minimum_required(VERSION 3.22)
project(temper_cross LANGUAGES CXX)

get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
include(${PROJECT_SOURCE_DIR}/cmake/toolchain.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/layers.cmake)
find_package(Threads REQUIRED)

# The kernels use only headers of the layers below.
add_library(temper_core INTERFACE)
target_include_directories(temper_core INTERFACE ${PROJECT_SOURCE_DIR}/src)
add_library(temper_dispatch ALIAS temper_core)
add_subdirectory(${PROJECT_SOURCE_DIR}/src/backends/cpu cpu EXCLUDE_FROM_ALL)

add_executable(print_kernels print_kernels.cpp)
target_compile_definitions(print_kernels PRIVATE TEMPER_ISA=neon)
target_link_libraries(print_kernels PRIVATE temper_core temper_cpu_neon)
target_link_options(print_kernels PRIVATE -static)
