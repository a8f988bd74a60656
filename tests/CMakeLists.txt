if(CROFT_SANITIZE)
  # For suites that import croft: Python has no sanitizer of its own, and never frees all it holds.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE runtime
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(preload LD_PRELOAD=${runtime}:libstdc++.so.6 ASAN_OPTIONS=detect_leaks=0)
endif()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

add_library(keep_libraries OBJECT keep_libraries.c)
if(CROFT_SANITIZE)
  target_link_libraries(croft_runtime INTERFACE $<TARGET_OBJECTS:keep_libraries>)
  target_link_options(croft_runtime INTERFACE -Wl,--export-dynamic-symbol=dlclose
                      -Wl,--export-dynamic-symbol=__lsan_default_suppressions)
  # The tests start these tens of thousands of times. Linked so, they have no UBSan records to
  # relocate and less memory for the leak check to scan, which halves a start's page faults.
  foreach(program croft croft-worker)
    target_link_options(${program} PRIVATE -no-pie -static-libubsan)
  endforeach()
  # ASan looks for C++'s runtime only at the start, and Vulkan's drivers may throw.
  target_link_options(croft PRIVATE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
endif()
