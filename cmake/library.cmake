# The shared library.

add_library(temper_library SHARED)
add_library(temper::temper ALIAS temper_library)
target_link_libraries(temper_library PRIVATE temper_api temper_backends)
target_include_directories(temper_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# SOVERSION changes only if a program that was built against an earlier release would break.
set_target_properties(temper_library PROPERTIES OUTPUT_NAME temper EXPORT_NAME temper SOVERSION 1)

if(APPLE)
  target_link_options(temper_library PRIVATE "LINKER:-exported_symbol,_temper_*")
else()
  target_link_options(temper_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
  set_target_properties(temper_library PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
endif()

