# The protocol alone, which needs no device.
croft_library(croft_inference SOURCES protocol/*.c USES croft_client PACKAGES zlib)
# What links this also links croft_api.
croft_library(croft_hosting SOURCES *.c USES croft_inference croft_runner croft_http)
