croft_library(croft_tester SOURCES *.c USES croft_runner croft_values)
