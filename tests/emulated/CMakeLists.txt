# For scripts/test-emulated, which ctest does not run.
add_library(many_runs MODULE EXCLUDE_FROM_ALL many_runs.c)

# For scripts/croft-aarch64 and scripts/test-aarch64.
add_library(restart_in_qemu MODULE restart_in_qemu.c)
target_compile_definitions(restart_in_qemu PRIVATE SCRIPT="${CMAKE_SOURCE_DIR}/scripts/croft-aarch64")
add_library(visible_joins MODULE EXCLUDE_FROM_ALL visible_joins.c)
add_executable(device_server device_server.c)
add_library(remote_device STATIC remote_device.c)
foreach(target device_server remote_device)
  croft_expose_headers(${target})
  target_link_libraries(${target} PUBLIC croft_runtime)
endforeach()
