croft_library(croft_http SOURCES *.c USES croft_base)
croft_lazy_package(croft_http libmicrohttpd)
