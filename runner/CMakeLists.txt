# Running a plan on a device, apart from the cache and the network.
croft_library(croft_runtime SOURCES *.c cpu/*.c vulkan/*.c USES croft_formats ${CMAKE_DL_LIBS})

# Pulling builds into a device's cache, and opening them.
croft_library(croft_runner SOURCES cache/*.c USES croft_runtime croft_registry PACKAGES libzip)

add_subdirectory(library)
