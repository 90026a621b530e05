temper_layer(server PUBLIC temper_engine temper_text PRIVATE Threads::Threads nlohmann_json::nlohmann_json)
target_include_directories(temper_server SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_compile_definitions(temper_server PRIVATE BOOST_ASIO_NO_DEPRECATED TEMPER_VERSION="${PROJECT_VERSION}")

# The chat page becomes a string in the library.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS chat_page.html)
file(READ chat_page.html PAGE)
configure_file(chat_page.cpp.in chat_page.cpp @ONLY)
target_sources(temper_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/chat_page.cpp)
