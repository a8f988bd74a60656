# The SQL, as C tables: see embed.cmake.
file(GLOB inputs CONFIGURE_DEPENDS */*.sql *.sql *.json)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/schema/queries.h ${generated}/texts.c
  COMMAND ${CMAKE_COMMAND} -DTO=${generated} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${inputs})
add_library(croft_schema STATIC ${generated}/texts.c ${generated}/schema/queries.h)
croft_expose_headers(croft_schema)
target_include_directories(croft_schema PUBLIC ${generated})
