croft_library(croft_http SOURCES *.c USES croft_base)
croft_late_package(croft_http libmicrohttpd libmicrohttpd.so.12)
