include(CheckLanguage)
if(TEMPER_CUDA)
  check_language(CUDA)
endif()
if(NOT TEMPER_CUDA OR NOT CMAKE_CUDA_COMPILER)
  return()
endif()

set(TEMPER_CUDA_ARCHITECTURES "80;90a" CACHE STRING "GPU code to build: 80 serves sm_80 and every later GPU, 90a Hopper")
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
find_package(CUDAToolkit 12.4 REQUIRED)

if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # Known to CMake from 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)

temper_backend(cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

# Contraction is off for the reason given in cmake/toolchain.cmake.
set(options --expt-relaxed-constexpr --fmad=false -Xcompiler=-Wall,-Wextra,-fvisibility=hidden)
foreach(architecture ${TEMPER_CUDA_ARCHITECTURES})
  list(APPEND options -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
if(80 IN_LIST TEMPER_CUDA_ARCHITECTURES)
  list(APPEND options -gencode=arch=compute_80,code=compute_80)  # The driver compiles this for GPUs after Hopper.
endif()
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND options --compress-mode=size)
endif()
if(TEMPER_WERROR)
  list(APPEND options -Werror=all-warnings)
endif()
target_compile_options(temper_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")

# The tests' own runtime functions come first, and the real ones only register the kernels.
temper_tests(cuda temper_cuda temper_tuner CUDA::cudart_static)
if(TARGET test_cuda)
  target_link_options(test_cuda PRIVATE LINKER:--allow-multiple-definition)
endif()
