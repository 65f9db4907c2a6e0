# The installed library is shared, so that a user's build needs none of the libraries that it was built with.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# A target needs a source of its own.
file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
add_library(ziggs_shared SHARED ${PROJECT_BINARY_DIR}/generated/empty.cpp)
target_link_libraries(ziggs_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,ziggs>)
target_include_directories(ziggs_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(ziggs_shared INTERFACE cxx_std_23)
set_target_properties(ziggs_shared PROPERTIES
  OUTPUT_NAME ziggs EXPORT_NAME ziggs SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/ziggs)
install(TARGETS ziggs-sched ziggs-tune)
install(TARGETS ziggs_shared EXPORT ziggs)
install(DIRECTORY include/ziggs TYPE INCLUDE)
install(EXPORT ziggs NAMESPACE ziggs:: FILE ziggs-config.cmake DESTINATION ${package})
write_basic_package_version_file(ziggs-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ziggs-config-version.cmake DESTINATION ${package})
