croft_library(croft_terminal SOURCES *.c USES croft_base)
