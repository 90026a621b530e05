include(shaders.cmake)
if(TEMPER_DEV AND NOT APPLE)
  include(${PROJECT_SOURCE_DIR}/tools/metal-emu/toolchain.cmake)
endif()
if(NOT APPLE AND NOT TEMPER_EMU_CLANG)
  return()
endif()

temper_backend(metal)
temper_embed_shaders(temper_metal library_code ${CMAKE_CURRENT_SOURCE_DIR}/shaders/library.metal)

if(APPLE)
  # Without CoreGraphics, a command-line program is given no default device.
  target_link_libraries(temper_metal PUBLIC objc "-framework Foundation" "-framework Metal" "-framework CoreGraphics")
else()
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/metal-emu ${PROJECT_BINARY_DIR}/tools/metal-emu)
  temper_emulate_shaders(temper_metal library_code)
  temper_tests(metal temper_metal temper_metal_emu)
endif()

if(TARGET test_metal)
  temper_embed_shaders(test_metal planted_code ${PROJECT_SOURCE_DIR}/tests/backends/metal/planted.metal)
  temper_emulate_shaders(test_metal planted_code)
endif()
