croft_library(croft_registry SOURCES *.c USES croft_client)
