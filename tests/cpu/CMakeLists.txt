add_test(NAME cpu_tuning
         COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(cpu_tuning PROPERTIES ENVIRONMENT CROFT=$<TARGET_FILE:croft>)
