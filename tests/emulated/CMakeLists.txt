# For scripts/test-emulated, which ctest does not run.
add_library(many_runs MODULE EXCLUDE_FROM_ALL many_runs.c)
