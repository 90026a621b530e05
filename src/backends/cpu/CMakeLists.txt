file(GLOB host_sources CONFIGURE_DEPENDS *.cpp ops/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)

# Linked whole, as every back end is.
add_library(temper_cpu OBJECT ${host_sources})
target_link_libraries(temper_cpu PUBLIC temper_dispatch Threads::Threads)
target_link_libraries(temper_backends INTERFACE temper_cpu $<TARGET_OBJECTS:temper_cpu>)
set_source_files_properties(panels.cpp ops/attention.cpp ops/rope_store.cpp PROPERTIES COMPILE_OPTIONS -O3)

# kernels/ is compiled once for each instruction set, into a namespace of that name. It is optimised in every kind of
# build: a shared inline function that was left out of line could be the copy that the linker keeps for everyone.
function(temper_cpu_isa name)
  string(TOUPPER ${name} upper)
  add_library(temper_cpu_${name} STATIC ${kernel_sources})
  target_compile_definitions(temper_cpu_${name} PRIVATE TEMPER_ISA=${name} TEMPER_ISA_${upper})
  target_compile_options(temper_cpu_${name} PRIVATE -O2 -fwrapv -fno-exceptions ${ARGN})
  target_link_libraries(temper_cpu_${name} PRIVATE temper_core)
  target_link_libraries(temper_cpu PUBLIC temper_cpu_${name})
endfunction()

temper_cpu_isa(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  temper_cpu_isa(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 warns of its own intrinsics' undefined operands.
  temper_cpu_isa(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c
                 "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized$<SEMICOLON>-Wno-maybe-uninitialized>")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  temper_cpu_isa(neon -march=armv8.2-a+dotprod)
endif()

temper_tests(cpu temper_backends)
