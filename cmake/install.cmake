# The command, the shared libraries, their headers, and the files that find_package(perclock) reads.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/perclock)

if(PERCLOCK_BUILD_BENCH)
  install(TARGETS perclock)
endif()
get_property(libraries GLOBAL PROPERTY perclock_public_libraries)
install(TARGETS ${libraries} perclock_headers EXPORT perclock
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/perclock TYPE INCLUDE)
install(EXPORT perclock NAMESPACE perclock:: FILE perclock-config.cmake DESTINATION ${package_dir})

write_basic_package_version_file(perclock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/perclock-config-version.cmake DESTINATION ${package_dir})
