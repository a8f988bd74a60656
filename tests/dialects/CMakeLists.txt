add_test(NAME dialects COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider
                               ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(dialects PROPERTIES ENVIRONMENT CROFT=$<TARGET_FILE:croft>)
