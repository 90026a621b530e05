option(TEMPER_EMU_ASAN "Run the emulator's kernels under AddressSanitizer" OFF)

temper_backend(metal_emu temper_metal)
target_include_directories(temper_metal_emu PUBLIC ${PROJECT_SOURCE_DIR}/tools)
if(TEMPER_EMU_ASAN)
  set_source_files_properties(guarded_memory.cpp fibers.cpp PROPERTIES COMPILE_DEFINITIONS TEMPER_EMU_ASAN)
  target_link_options(temper_metal_emu INTERFACE -fsanitize=address -static-libasan)
endif()

# temper_emulate_shaders(TARGET NAME) compiles for the emulator what temper_embed_shaders made in the current folder.
function(temper_emulate_shaders target name)
  set(tool ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(out ${CMAKE_CURRENT_BINARY_DIR}/${name})
  # Loops stay rolled and function constants stay variables, so that one small build serves every pipeline.
  set(flags -O2 -march=x86-64-v3 -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off -fno-vectorize
            -mllvm -pragma-unroll-threshold=64 -fsanitize=alignment,array-bounds -fsanitize-trap=all)
  if(TEMPER_EMU_ASAN)
    list(APPEND flags -fsanitize=address -fsanitize-address-use-after-return=never -gline-tables-only -gdwarf-4)
  endif()
  add_custom_command(
    OUTPUT ${out}.o ${out}.table.cpp
    COMMAND ${TEMPER_EMU_PYTHON} -B ${tool}/bind.py ${out}.metal ${out} --clang ${TEMPER_EMU_CLANG}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${TEMPER_EMU_CLANG} @${tool}/language.flags -isystem ${tool}/include ${flags}
            -c ${out}.kernels.cpp -o ${out}.o
    DEPENDS ${out}.metal ${tool}/bind.py ${tool}/signatures.py ${tool}/language_rules.py ${tool}/language.flags
            ${tool}/include/metal_stdlib ${tool}/include/emu_abi.h
    COMMENT "Compiling Metal kernels for the emulator: ${name}"
    VERBATIM)
  add_library(temper_emu_${name} STATIC ${out}.o)
  set_target_properties(temper_emu_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_sources(${target} PRIVATE ${out}.table.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_link_libraries(${target} PRIVATE temper_emu_${name})
endfunction()
