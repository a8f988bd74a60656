# Generation, text and the server. One process runs them all, so that they share their builds.
add_test(NAME generation COMMAND ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python -B -m pytest -q
         -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(generation PROPERTIES TIMEOUT 600
                     ENVIRONMENT "CROFT_BUILD=${CMAKE_BINARY_DIR};ORT_DISABLE_TELEMETRY=1;${preload}")

add_executable(example_tokens ${CMAKE_SOURCE_DIR}/examples/generate/tokens.c)
target_link_libraries(example_tokens PRIVATE libcroft_static)
set_target_properties(example_tokens PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
