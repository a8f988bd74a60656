croft_library(croft_base SOURCES *.c USES m Threads::Threads PACKAGES libcrypto jansson)
