croft_library(croft_submit SOURCES *.c USES croft_embedded croft_terminal croft_values)
