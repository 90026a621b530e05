# What `cmake --install` gives. Every path in it is relative, so an installation may be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/temper)
set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)

file(RELATIVE_PATH TEMPER_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(temper_launcher PROPERTIES INSTALL_RPATH ${TEMPER_ORIGIN}/${TEMPER_BIN_TO_LIB})

install(TARGETS temper_launcher)
install(TARGETS temper_library EXPORT temper INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/temper TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT temper NAMESPACE temper:: FILE temper-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(temper-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/temper-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/temper.pc.in temper.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/temper.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
