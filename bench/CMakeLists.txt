# The benchmark compiles this itself, for the machine at hand. It is listed here for the linter.
add_library(bench_machine OBJECT EXCLUDE_FROM_ALL machine.c)
target_include_directories(bench_machine PRIVATE ${CMAKE_SOURCE_DIR})
