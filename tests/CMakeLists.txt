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
endif()
