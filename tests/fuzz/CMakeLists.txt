# Each target is the program fuzz_NAME. In the usual build it replays its seeds, as a test; scripts/fuzz makes a build
# in which libFuzzer drives it.
option(TEMPER_FUZZ "Link the fuzz targets with libFuzzer" OFF)

add_library(fuzz_harness OBJECT harness.cpp)
target_include_directories(fuzz_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_harness PUBLIC temper_text nlohmann_json::nlohmann_json)
add_library(fuzz_mutator OBJECT mutator.cpp)
target_compile_options(fuzz_mutator PRIVATE -fno-sanitize=all)  # Its branches are no coverage.
if(TEMPER_FUZZ)
  target_link_libraries(fuzz_harness INTERFACE $<TARGET_OBJECTS:fuzz_mutator> -fsanitize=fuzzer)
  add_dependencies(fuzz_harness fuzz_mutator)
else()
  target_sources(fuzz_harness PRIVATE replay.cpp)
  target_compile_options(fuzz_harness PUBLIC -O0)
endif()

# temper_fuzz(NAME LAYER [BELOW FILES...]). Under the sanitizers a large layer takes minutes to compile, so there the
# target is made of just its FILES, on top of the layer BELOW.
function(temper_fuzz name layer)
  add_executable(fuzz_${name} ${name}.cpp)
  if(TEMPER_FUZZ AND ARGN)
    set(files ${ARGN})
    list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/src/${layer}/)
    list(REMOVE_AT files 0)
    target_sources(fuzz_${name} PRIVATE ${files})
    target_compile_definitions(fuzz_${name} PRIVATE $<TARGET_PROPERTY:temper_${layer},COMPILE_DEFINITIONS>)
    set(layer ${ARGV2})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness temper_${layer})
  if(NOT TEMPER_FUZZ)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  endif()
endfunction()

temper_fuzz(gguf models)
temper_fuzz(safetensors models)
temper_fuzz(tokenizer text)
temper_fuzz(template text)
temper_fuzz(schema text)
temper_fuzz(reply text)
temper_fuzz(tuning tuner dispatch sweep_log.cpp pool.cpp report.cpp)
temper_fuzz(saved_logits engine)
temper_fuzz(request server engine order.cpp lookups.cpp responses.cpp)
