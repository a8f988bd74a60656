# The benchmarks compile these themselves, for the machine at hand. They are here for the linter.
add_library(bench_machine OBJECT EXCLUDE_FROM_ALL machine.c arm_blocks.c)
target_include_directories(bench_machine PRIVATE ${CMAKE_SOURCE_DIR})

add_executable(bench-library library.c)
target_include_directories(bench-library PRIVATE ${CMAKE_SOURCE_DIR})
target_link_libraries(bench-library PRIVATE libcroft)

add_executable(bench-call call.c)
target_include_directories(bench-call PRIVATE ${CMAKE_SOURCE_DIR})
target_link_libraries(bench-call PRIVATE libcroft)
