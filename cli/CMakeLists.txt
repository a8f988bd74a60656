file(GLOB sources CONFIGURE_DEPENDS *.c commands/*.c ../terminal/*.c ../embedded/*.c ../submit/*.c
     ../values/*.c ../tester/*.c)
add_executable(croft ${sources})
target_include_directories(croft PRIVATE ${CMAKE_SOURCE_DIR})
target_link_libraries(croft PRIVATE croft_identity croft_runner croft_coordinator)
target_link_options(croft PRIVATE -static-libgcc) # one library less to load at each start
add_dependencies(croft croft-worker)
