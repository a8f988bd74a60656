# Running a plan on a device, apart from the cache and the network.
croft_library(croft_runtime SOURCES device.c pitch.c signature.c program*.c cpu/*.c vulkan/*.c
              USES croft_formats ${CMAKE_DL_LIBS})

# Pulling builds into a device's cache, and opening them.
croft_library(croft_runner
  SOURCES asking.c bundle*.c cache.c collect.c download.c headroom.c identity.c install.c opening.c
          packing.c pull*.c record.c registry_*.c salvage.c sample.c staging.c sums.c trust.c
          verify.c
  USES croft_runtime croft_registry
  PACKAGES libzip)

add_subdirectory(library)
