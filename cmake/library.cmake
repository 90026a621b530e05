# The shared library. It holds the commands too, so that an installation has one copy of the kernels.

add_library(temper_library SHARED)
add_library(temper::temper ALIAS temper_library)
target_link_libraries(temper_library PRIVATE temper_api temper_cli temper_backends)
target_include_directories(temper_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# SOVERSION changes only if a program that was built against an earlier release would break.
set_target_properties(temper_library PROPERTIES OUTPUT_NAME temper EXPORT_NAME temper SOVERSION 1)

if(APPLE)
  set(TEMPER_ORIGIN @loader_path)
  target_link_options(temper_library PRIVATE "LINKER:-exported_symbol,_temper_*")
else()
  set(TEMPER_ORIGIN $ORIGIN)
  target_link_options(temper_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
  set_target_properties(temper_library PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
endif()

# The program as it is installed. build/temper is the same code linked whole, and can be copied anywhere.
add_executable(temper_launcher src/cli/main.cpp)
target_include_directories(temper_launcher PRIVATE src)
target_link_libraries(temper_launcher PRIVATE temper_library)
set_target_properties(temper_launcher PROPERTIES OUTPUT_NAME temper RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/launcher)
