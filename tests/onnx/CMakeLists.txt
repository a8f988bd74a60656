# These build models with the onnx package, and take ONNX Runtime's results as the right ones.
# `scripts/install test` puts both in this environment.
set(CROFT_ONNX_PYTHON ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python
    CACHE FILEPATH "A Python with onnx, onnxruntime and pytest")

file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME_WE)
  string(REPLACE "test_" "onnx_" name ${name})
  add_test(NAME ${name} COMMAND ${CROFT_ONNX_PYTHON} -B -m pytest -q -p no:cacheprovider ${module})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
                       ENVIRONMENT "CROFT_BUILD=${CMAKE_BINARY_DIR};ORT_DISABLE_TELEMETRY=1")
endforeach()
