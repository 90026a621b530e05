find_package(rapidcheck QUIET)
if(NOT rapidcheck_FOUND)  # Homebrew has none.
  add_test(NAME properties COMMAND ${CMAKE_COMMAND} -E echo "RapidCheck is not installed")
  set_tests_properties(properties PROPERTIES SKIP_REGULAR_EXPRESSION "not installed")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_properties ${sources})
target_include_directories(test_properties PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(test_properties PRIVATE -O0)
target_link_libraries(test_properties PRIVATE temper_engine rapidcheck GTest::gtest)
set_target_properties(test_properties PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME properties COMMAND test_properties)
