file(GLOB sources CONFIGURE_DEPENDS *.c commands/*.c run/*.c)
add_executable(croft ${sources})
croft_expose_headers(croft)
target_link_libraries(croft PRIVATE croft_api croft_submit croft_tester croft_follower croft_hosting)
target_link_options(croft PRIVATE -static-libgcc) # one library less to load at each start
if(NOT CROFT_DEVICE_ONLY)
  add_dependencies(croft croft-worker)
endif()
