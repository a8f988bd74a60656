# Kernels from the host's C compiler, with none of the build's flags: sanitizers would call out.
foreach(kernel scale calls_out)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${kernel}.c)
  add_custom_command(OUTPUT ${kernel}.o DEPENDS ${source}
    COMMAND ${CMAKE_C_COMPILER} -O1 -fPIE -fno-stack-protector -I${CMAKE_SOURCE_DIR}
            -c ${source} -o ${kernel}.o)
  list(APPEND objects ${CMAKE_CURRENT_BINARY_DIR}/${kernel}.o)
endforeach()
add_custom_target(runner_kernels DEPENDS ${objects})

foreach(name files values checkpoints targets plans cpu programs)
  croft_test(runner_${name} SOURCES test_${name}.c support.c USES croft_runtime)
  target_compile_definitions(test_runner_${name} PRIVATE KERNELS="${CMAKE_CURRENT_BINARY_DIR}")
  add_dependencies(test_runner_${name} runner_kernels)
endforeach()
