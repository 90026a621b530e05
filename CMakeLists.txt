cmake_minimum_required(VERSION 3.22)
project(temper VERSION 0.1.0 LANGUAGES CXX)

option(TEMPER_CUDA "Build the CUDA back end when nvcc is found" ON)
option(TEMPER_DEV "Build the development tools too" OFF)
option(TEMPER_PYTHON "Build the Python package" OFF)
option(TEMPER_TESTS "Build the unit tests" OFF)
option(TEMPER_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

if(TEMPER_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

# From the bottom layer to the top.
foreach(layer core quant ops dispatch backends/cpu backends/cuda backends/metal tuner files text models engine api server cli)
  add_subdirectory(src/${layer})
endforeach()

include(cmake/library.cmake)
include(cmake/install.cmake)
if(TEMPER_PYTHON)
  add_subdirectory(python)
endif()

if(TEMPER_TESTS)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/properties)
endif()
