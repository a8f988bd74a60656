# Language models from GGUF files and Hugging Face folders. One process runs them all, so that they
# share their kernels.
set(CROFT_ONNX_PYTHON ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python
    CACHE FILEPATH "A Python with onnx, onnxruntime and pytest")
add_test(NAME decoders
         COMMAND ${CROFT_ONNX_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(decoders PROPERTIES TIMEOUT 600 ENVIRONMENT "CROFT_BUILD=${CMAKE_BINARY_DIR}")
