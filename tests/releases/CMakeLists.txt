# Each folder here holds what one release stored on x86-64, and its croft.h.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()
file(GLOB headers CONFIGURE_DEPENDS */croft.h)
foreach(header ${headers})
  get_filename_component(folder ${header} DIRECTORY)
  get_filename_component(release ${folder} NAME)
  add_executable(caller_${release} caller.c)
  # It sees that release's header alone, and links today's library.
  target_include_directories(caller_${release} BEFORE PRIVATE ${folder})
  target_link_libraries(caller_${release} PRIVATE $<LINK_ONLY:libcroft>)
  set_target_properties(caller_${release} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  if(CROFT_SANITIZE)
    target_sources(caller_${release} PRIVATE $<TARGET_OBJECTS:keep_libraries>)
    target_link_options(caller_${release} PRIVATE -rdynamic)
  endif()
endforeach()

add_test(NAME releases COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider
         ${CMAKE_CURRENT_SOURCE_DIR}/test_releases.py)
set_tests_properties(releases PROPERTIES TIMEOUT 600 ENVIRONMENT CROFT_BUILD=${CMAKE_BINARY_DIR})
