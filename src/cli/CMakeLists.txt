find_package(CLI11 REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(temper ${sources})
foreach(layer backends dispatch tuner files text models engine server)
  if(TARGET temper_${layer})
    target_link_libraries(temper PRIVATE temper_${layer})
  endif()
endforeach()
target_link_libraries(temper PRIVATE CLI11::CLI11 PkgConfig::EDIT nlohmann_json::nlohmann_json)
set_target_properties(temper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS TEMPER_VERSION="${PROJECT_VERSION}")
set_source_files_properties(parser.cpp tune_files.cpp tune_measure.cpp PROPERTIES
                            COMPILE_OPTIONS -O0)  # They run once, and are slow to optimise.
