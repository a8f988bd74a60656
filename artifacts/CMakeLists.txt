# The formats that the compiler writes, apart from the store and the network.
croft_library(croft_formats SOURCES target*.c plan*.c USES croft_base)
