foreach(device reference cpu vulkan)
  add_test(NAME programs_${device} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider
                                           ${CMAKE_CURRENT_SOURCE_DIR} -k "${device}")
  set_tests_properties(programs_${device} PROPERTIES ENVIRONMENT CROFT=$<TARGET_FILE:croft>)
endforeach()
