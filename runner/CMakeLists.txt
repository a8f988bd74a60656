# Running a plan on a device, apart from the cache and the network.
croft_library(croft_runtime SOURCES device.c signature.c program*.c cpu/*.c vulkan/*.c
              USES croft_formats ${CMAKE_DL_LIBS})

# Pulling builds into a device's cache, and opening them.
croft_library(croft_runner
  SOURCES bundle*.c cache.c collect.c download.c opening.c pull*.c record.c staging.c trust.c
  USES croft_runtime croft_client
  PACKAGES libzip)

add_subdirectory(library)
