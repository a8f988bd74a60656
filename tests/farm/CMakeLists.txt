croft_test(farm_formats SOURCES test_formats.c USES croft_client)
croft_test(farm_layers SOURCES test_layers.c USES croft_registry)
croft_test(farm_pairs SOURCES test_pairs.c USES croft_tester)
croft_test(farm_migrations SOURCES test_migrations.c USES croft_store)

# Preloaded into croft, so they are built with none of the sanitizers' flags.
foreach(module failing_disk wrong_clock)
  add_library(${module} MODULE ${module}.c)
  set_target_properties(${module} PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra" LINK_OPTIONS "")
endforeach()

# System tests, with real processes.
file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME_WE)
  string(REPLACE "test_" "farm_" name ${name})
  add_test(NAME ${name} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${module})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT CROFT_BUILD=${CMAKE_BINARY_DIR})
endforeach()
