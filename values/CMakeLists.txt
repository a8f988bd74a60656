croft_library(croft_values SOURCES *.c USES croft_runtime croft_terminal PACKAGES libzip)
