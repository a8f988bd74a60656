croft_library(croft_coordinator SOURCES *.c routes/*.c USES croft_store croft_http)

file(GLOB dashboard_files CONFIGURE_DEPENDS dashboard/*)
set_source_files_properties(routes/dashboard.c PROPERTIES OBJECT_DEPENDS "${dashboard_files}"
  COMPILE_DEFINITIONS DASHBOARD_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/dashboard")
