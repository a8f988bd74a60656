croft_test(vulkan_operations SOURCES operations.c USES croft_compiler croft_runtime)
croft_test(vulkan_transfers SOURCES transfers.c USES croft_runtime)

# The layers report on standard output, and leave the exit status alone.
set_tests_properties(vulkan_operations vulkan_transfers PROPERTIES
  FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)"
  ENVIRONMENT "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation;\
VK_LAYER_MESSAGE_ID_FILTER=0x7f1922d7;\
VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")

find_library(VULKAN_LOADER libvulkan.so.1 REQUIRED)
add_library(separate_memory MODULE separate_memory.c wide_subgroups.c)
target_compile_definitions(separate_memory PRIVATE REAL_LOADER="${VULKAN_LOADER}")
target_link_libraries(separate_memory PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(separate_memory PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 NO_SONAME ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/separate_memory)

set(pytest -B -m pytest -q -p no:cacheprovider)
add_test(NAME vulkan_programs COMMAND /usr/bin/python3 ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}
                                      --ignore=${CMAKE_CURRENT_SOURCE_DIR}/narrow)
# These build their models with the onnx package.
add_test(NAME vulkan_narrow COMMAND ${CROFT_ONNX_PYTHON} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/narrow)
# They are long, and would otherwise start last in a first run.
set_tests_properties(vulkan_programs vulkan_narrow PROPERTIES COST 60
  ENVIRONMENT "CROFT=$<TARGET_FILE:croft>;SEPARATE_MEMORY=$<TARGET_FILE_DIR:separate_memory>;\
NEWER_MESA=${CMAKE_SOURCE_DIR}/build/mesa")
