# Kernels from the host's C compiler, with none of the build's flags: sanitizers would call out.
foreach(kernel scale calls_out)
  add_library(kernel_${kernel} OBJECT kernels/${kernel}.c)
  set_target_properties(kernel_${kernel} PROPERTIES COMPILE_OPTIONS
                        "-O1;-g0;-fno-stack-protector;-fno-sanitize=all")
  target_include_directories(kernel_${kernel} PRIVATE ${CMAKE_SOURCE_DIR})
  add_custom_command(OUTPUT ${kernel}.o DEPENDS kernel_${kernel} $<TARGET_OBJECTS:kernel_${kernel}>
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:kernel_${kernel}> ${kernel}.o)
  list(APPEND objects ${CMAKE_CURRENT_BINARY_DIR}/${kernel}.o)
endforeach()
add_custom_target(runner_kernels DEPENDS ${objects})

foreach(name files values checkpoints targets plans cpu programs)
  croft_test(runner_${name} SOURCES test_${name}.c support.c USES croft_runtime)
  target_compile_definitions(test_runner_${name} PRIVATE KERNELS="${CMAKE_CURRENT_BINARY_DIR}")
  add_dependencies(test_runner_${name} runner_kernels)
endforeach()
