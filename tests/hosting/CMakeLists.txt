croft_test(hosting_numbers SOURCES test_numbers.c USES croft_inference)

# NVIDIA's client has an environment of its own: see scripts/install.
file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME_WE)
  string(REPLACE "test_" "hosting_" name ${name})
  set(python ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python)
  if(name STREQUAL hosting_tritonclient)
    set(python ${CMAKE_SOURCE_DIR}/build/triton-venv/bin/python)
  endif()
  add_test(NAME ${name} COMMAND ${python} -B -m pytest -q -p no:cacheprovider ${module})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
                       ENVIRONMENT "CROFT_BUILD=${CMAKE_BINARY_DIR};ORT_DISABLE_TELEMETRY=1")
endforeach()
