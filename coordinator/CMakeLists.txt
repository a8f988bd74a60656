croft_library(croft_coordinator SOURCES *.c routes/*.c USES croft_store PACKAGES libmicrohttpd)
