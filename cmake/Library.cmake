# Makes the headers of the current top-level folder visible to `target` and to what links it, and
# no others: including a header of a folder that is not linked fails to compile.
function(croft_expose_headers target)
  file(RELATIVE_PATH path ${CMAKE_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" folder ${path})
  set(root ${CMAKE_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# croft_library(NAME SOURCES globs... USES targets... PACKAGES pkg-config names...)
function(croft_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" "" "SOURCES;USES;PACKAGES")
  file(GLOB sources CONFIGURE_DEPENDS ${library_SOURCES})
  add_library(${name} STATIC ${sources})
  croft_expose_headers(${name})
  target_link_libraries(${name} PUBLIC ${library_USES})
  if(library_PACKAGES)
    pkg_check_modules(${name}_packages REQUIRED IMPORTED_TARGET GLOBAL ${library_PACKAGES})
    target_link_libraries(${name} PUBLIC PkgConfig::${name}_packages)
  endif()
endfunction()

# croft_lazy_package(TARGET PACKAGE): gives the target a library's headers, and does not link it. See
# base/lazy_library.h.
function(croft_lazy_package target package)
  pkg_check_modules(${package} REQUIRED ${package})
  target_include_directories(${target} SYSTEM PUBLIC ${${package}_INCLUDE_DIRS})
endfunction()

# croft_test(NAME SOURCES files... USES targets...): a cmocka program, run from the source root.
function(croft_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;USES")
  add_executable(test_${name} ${test_SOURCES})
  croft_expose_headers(test_${name})
  target_link_libraries(test_${name} PRIVATE ${test_USES} cmocka)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
endfunction()
