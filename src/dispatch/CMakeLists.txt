temper_layer(dispatch PUBLIC temper_ops)
temper_tests(dispatch temper_dispatch)

# Each file of tuning/tables becomes a string in the library.
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tuning/tables/*.table)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tables})
set(TABLES "")
foreach(table IN LISTS tables)
  get_filename_component(family ${table} NAME_WE)
  file(READ ${table} text)
  string(APPEND TABLES "  if (family == \"${family}\") return R\"table(${text})table\";\n")
endforeach()
configure_file(built_in_tables.cpp.in built_in_tables.cpp @ONLY)
target_sources(temper_dispatch PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/built_in_tables.cpp)
