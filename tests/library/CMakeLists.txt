# test_c.py runs these, in a home that it has filled.
add_executable(library_calls test_calls.c)
add_executable(library_donation test_donation.c)
add_executable(scarce_memory scarce_memory.c)
foreach(program library_calls library_donation scarce_memory)
  target_link_libraries(${program} PRIVATE libcroft cmocka Threads::Threads)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  if(CROFT_SANITIZE)
    target_sources(${program} PRIVATE $<TARGET_OBJECTS:keep_libraries>)
    target_link_options(${program} PRIVATE -rdynamic)
  endif()
endforeach()

set(environment CROFT_BUILD=${CMAKE_BINARY_DIR})
add_test(NAME library_c COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider
         ${CMAKE_CURRENT_SOURCE_DIR}/test_c.py ${CMAKE_CURRENT_SOURCE_DIR}/test_documents.py)
# This Python has ml_dtypes.
add_test(NAME library_python COMMAND ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python -B -m pytest -q
         -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_python.py
         ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py ${CMAKE_CURRENT_SOURCE_DIR}/test_onnx_calls.py
         ${CMAKE_CURRENT_SOURCE_DIR}/test_files.py)
add_test(NAME library_state COMMAND ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python -B -m pytest -q
         -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_state.py)
add_test(NAME library_session COMMAND ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python -B -m pytest -q
         -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_session.py
         ${CMAKE_CURRENT_SOURCE_DIR}/test_wheel.py)
add_test(NAME library_classical COMMAND ${CMAKE_SOURCE_DIR}/build/onnx-venv/bin/python -B -m pytest -q
         -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_classical.py)
set_tests_properties(library_c PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
set_tests_properties(library_classical library_python library_session library_state
                     PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment};${preload}")

add_executable(example_read ${CMAKE_SOURCE_DIR}/examples/digits/read.c)
target_link_libraries(example_read PRIVATE libcroft_static)
set_target_properties(example_read PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
