# Running a plan on a device, apart from the cache and the network.
croft_library(croft_runtime SOURCES device.c signature.c program*.c cpu/*.c vulkan/*.c
              USES croft_formats ${CMAKE_DL_LIBS})
