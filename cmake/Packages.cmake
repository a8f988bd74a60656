# What `cmake --install` puts in place, and how CPack and the wheel divide it.
if(SKBUILD)
  install(TARGETS croft croft-worker croft_python DESTINATION croft)
  install(FILES python/wheel/_croft_programs.py DESTINATION .)
  # auditwheel takes only libraries that are linked, and renames them. So each one that croft loads
  # lazily is linked by an empty library, which croft loads in its place.
  set_property(SOURCE base/lazy_library.c TARGET_DIRECTORY croft_base
               PROPERTY COMPILE_DEFINITIONS [[LAZY_LIBRARY_PREFIX="$ORIGIN/load-"]])
  file(CONFIGURE OUTPUT empty.c CONTENT "")
  add_custom_target(lazy_libraries)
  foreach(soname libcurl.so.4 libmicrohttpd.so.12)
    string(REGEX REPLACE "[.].*" "" package ${soname})
    add_library(load_${package} MODULE ${CMAKE_BINARY_DIR}/empty.c)
    target_link_libraries(load_${package} PRIVATE -Wl,--no-as-needed ${${package}_LDFLAGS})
    set_target_properties(load_${package} PROPERTIES PREFIX load- OUTPUT_NAME ${soname} SUFFIX "")
    add_dependencies(lazy_libraries load_${package})
    install(TARGETS load_${package} DESTINATION croft)
  endforeach()
  return()
endif()

find_package(Python REQUIRED QUIET COMPONENTS Interpreter)

# One layout serves every prefix, so that --prefix may be chosen at the time of installing.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries go, under the prefix")
set(CROFT_INSTALL_PYTHONDIR lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/dist-packages
    CACHE STRING "Where the Python package goes, under the prefix")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(made ${CMAKE_BINARY_DIR}/packaging)

# The program, with what it writes about itself.
set(documents man/man1/croft.1 bash-completion/completions/croft zsh/vendor-completions/_croft
    fish/vendor_completions.d/croft.fish)
set(commands "manual" "completion bash" "completion zsh" "completion fish")
foreach(document command IN ZIP_LISTS documents commands)
  get_filename_component(folder ${document} DIRECTORY)
  file(MAKE_DIRECTORY ${made}/${folder})
  separate_arguments(command)
  add_custom_command(OUTPUT ${made}/${document} COMMAND croft ${command} > ${made}/${document}
                     DEPENDS croft)
  install(FILES ${made}/${document} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} COMPONENT device)
endforeach()
list(TRANSFORM documents PREPEND ${made}/)
add_custom_target(documents ALL DEPENDS ${documents})
install(TARGETS croft COMPONENT device)
install(FILES README.md ARCHITECTURE.md CHANGELOG.md CONTRIBUTING.md TYPE DOC COMPONENT device)
install(DIRECTORY docs deploy TYPE DOC USE_SOURCE_PERMISSIONS COMPONENT device)

# libcroft.
set_target_properties(libcroft PROPERTIES EXPORT_NAME croft)
set_target_properties(libcroft_static PROPERTIES EXPORT_NAME static)
install(TARGETS libcroft libcroft_static EXPORT croft
        LIBRARY COMPONENT library NAMELINK_COMPONENT development
        ARCHIVE COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES runner/library/croft.h TYPE INCLUDE COMPONENT development)
install(EXPORT croft NAMESPACE croft:: FILE croftConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/croft COMPONENT development)
write_basic_package_version_file(${made}/croftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${made}/croftConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/croft
        COMPONENT development)
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN CROFT_LIBRARY_NEEDS " -l" needs)
file(CONFIGURE OUTPUT ${made}/croft.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers@

Name: croft
Description: Runs the ML models that a croft farm has built
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lcroft
Libs.private: -l@needs@
]])
install(FILES ${made}/croft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

if(NOT CROFT_DEVICE_ONLY)
  install(TARGETS croft-worker COMPONENT worker)
  install(DIRECTORY python/croft DESTINATION ${CROFT_INSTALL_PYTHONDIR} COMPONENT python
          PATTERN __pycache__ EXCLUDE)
  install(TARGETS croft_python DESTINATION ${CROFT_INSTALL_PYTHONDIR}/croft COMPONENT python)
endif()

# deb(COMPONENT NAME SUMMARY DEPENDS RECOMMENDS): DEPENDS names the libraries that are loaded lazily,
# and those that are linked are added to it.
macro(deb component name summary depends recommends)
  set(CPACK_DEBIAN_${component}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${component}_DESCRIPTION "${summary}")
  set(CPACK_DEBIAN_${component}_PACKAGE_DEPENDS "${depends}")
  set(CPACK_DEBIAN_${component}_PACKAGE_RECOMMENDS "${recommends}")
endmacro()
set(same "(= ${PROJECT_VERSION})")
deb(DEVICE croft "The command, which is all that a device, a CI job or a coordinator needs."
    "libcurl4, libmicrohttpd12" "libvulkan1, ca-certificates")
deb(WORKER croft-worker "The compiler, for workers and for a farm on one machine." "croft ${same}" "")
deb(LIBRARY libcroft0 "The library that runs models." "libcurl4" "libvulkan1, ca-certificates")
deb(DEVELOPMENT libcroft-dev "The header and the static library." "libcroft0 ${same}"
    "libssl-dev, libjansson-dev, libzip-dev, libzstd-dev")
deb(PYTHON python3-croft "The Python package."
    "python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}, python3-numpy, libcurl4" "croft")
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
if(CMAKE_CROSSCOMPILING)
  # dpkg-shlibdeps knows only the packages that this machine has installed.
  set(linked "libc6 (>= 2.36), libgcc-s1, libjansson4, libssl3, libzstd1")
  string(APPEND CPACK_DEBIAN_DEVICE_PACKAGE_DEPENDS
         ", ${linked}, libprotobuf-c1, libsqlite3-0, libzip4")
  string(APPEND CPACK_DEBIAN_WORKER_PACKAGE_DEPENDS ", libseccomp2, zlib1g")
  string(APPEND CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS ", ${linked}, libzip4")
  string(APPEND CPACK_DEBIAN_PYTHON_PACKAGE_DEPENDS ", ${linked}, libzip4")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_PACKAGE_CONTACT "The croft project" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "build-and-run farm for ML models")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
include(CPack)
