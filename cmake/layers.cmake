# A layer is a folder of src/ built as one library. Its tests are the folder of the same name under tests/.

function(_temper_sources out folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# temper_layer(NAME [PUBLIC libraries...] [PRIVATE libraries...]) defines temper_NAME from the current folder.
function(temper_layer name)
  _temper_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(temper_${name} STATIC ${sources})
  target_link_libraries(temper_${name} ${ARGN})
endfunction()

# Whatever links temper_backends gets every back end that was built.
add_library(temper_backends INTERFACE)

# A back end registers itself from a static initialiser, which an archive would drop: its objects are linked whole.
function(temper_backend name)
  _temper_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(temper_${name} OBJECT ${sources})
  target_link_libraries(temper_${name} PUBLIC temper_dispatch ${ARGN})
  target_link_libraries(temper_backends INTERFACE temper_${name} $<TARGET_OBJECTS:temper_${name}>)
endfunction()

# temper_tests(NAME libraries...) defines the program test_NAME from the tests that mirror the current folder.
function(temper_tests name)
  file(RELATIVE_PATH layer ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  _temper_sources(sources ${PROJECT_SOURCE_DIR}/tests/${layer})
  if(NOT TEMPER_TESTS OR NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -O0)  # Test bodies take longer to optimise than to run.
  target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
