# The benchmark compiles this itself, for the machine at hand. It is listed here for the linter.
add_library(bench_machine OBJECT EXCLUDE_FROM_ALL machine.c)
target_include_directories(bench_machine PRIVATE ${CMAKE_SOURCE_DIR})

add_executable(bench-call call.c)
target_include_directories(bench-call PRIVATE ${CMAKE_SOURCE_DIR})
target_link_libraries(bench-call PRIVATE libcroft)
