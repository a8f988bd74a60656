croft_library(croft_base SOURCES *.c USES m Threads::Threads ${CMAKE_DL_LIBS}
              PACKAGES libcrypto jansson)
