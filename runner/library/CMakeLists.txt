# libcroft, shared and static. Each shows only the names in croft.h.
file(GLOB sources CONFIGURE_DEPENDS *.c generate/*.c)
add_library(croft_api OBJECT ${sources})
target_link_libraries(croft_api PRIVATE croft_runner)
configure_file(croft.h ${CMAKE_BINARY_DIR}/include/public/croft.h COPYONLY)
set(public_headers $<BUILD_INTERFACE:${CMAKE_BINARY_DIR}/include/public>)

add_library(libcroft SHARED $<TARGET_OBJECTS:croft_api>)
target_link_libraries(libcroft PRIVATE croft_runner)
target_include_directories(libcroft INTERFACE ${public_headers})
target_link_options(libcroft PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(libcroft PROPERTIES OUTPUT_NAME croft VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Programs ship this file, so its debug information goes in one beside it, where debuggers look.
set(shared $<TARGET_FILE:libcroft>)
add_custom_command(
  TARGET libcroft POST_BUILD
  COMMAND ${CMAKE_OBJCOPY} --only-keep-debug ${shared} ${shared}.debug
  COMMAND ${CMAKE_OBJCOPY} --strip-debug --add-gnu-debuglink=${shared}.debug ${shared}
  VERBATIM)

# One object, whose inner names are local, so that none can clash with a name of the program.
set(parts croft_runner croft_runtime croft_registry croft_client croft_formats croft_base)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
add_custom_command(
  OUTPUT croft.o
  COMMAND ${CMAKE_LINKER} --relocatable --force-group-allocation -o whole.o
          $<TARGET_OBJECTS:croft_api> ${archives}
  COMMAND ${CMAKE_OBJCOPY} --strip-debug --wildcard --keep-global-symbol=croft_* whole.o croft.o
  DEPENDS croft_api $<TARGET_OBJECTS:croft_api> ${parts}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(libcroft_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/croft.o)
target_include_directories(libcroft_static INTERFACE ${public_headers})
set(CROFT_LIBRARY_NEEDS crypto jansson zip zstd m CACHE INTERNAL "What libcroft.a links")
target_link_libraries(libcroft_static INTERFACE ${CROFT_LIBRARY_NEEDS})
set_target_properties(libcroft_static PROPERTIES OUTPUT_NAME croft LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
