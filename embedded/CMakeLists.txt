croft_library(croft_embedded SOURCES *.c USES croft_coordinator croft_identity croft_runtime)
