croft_library(croft_compiler
  SOURCES backend.c compiler.c graph/*.c import/*.c import/*/*.c import/*/*/*.c reference/*.c
          passes/*.c plan/*.c quantize/*.c schedule/*.c cpu/*.c cpu/*/*.c gpu/*.c gpu/*/*.c
          loop/*.c spirv/*.c
  USES croft_base croft_formats
  PACKAGES libprotobuf-c)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
find_program(PROTOC_C protoc-c REQUIRED)
add_custom_command(
  OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}/import/onnx --c_out=${generated}
          onnx.proto
  DEPENDS import/onnx/onnx.proto
  VERBATIM)
target_sources(croft_compiler PRIVATE ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h)
target_include_directories(croft_compiler SYSTEM PRIVATE ${generated})

# croft_variant is the part that needs LLVM. Linked statically, it starts four times as fast.
find_program(LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles x86codegen aarch64codegen
                OUTPUT_VARIABLE llvm_libraries COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_libraries UNIX_COMMAND "${llvm_libraries}")
find_program(LLD ld.lld HINTS ${llvm_headers}/../bin)
# In a cross build, this machine's llvm-config says where things lie in the other's root.
if(NOT CROFT_DEVICE_ONLY)
  string(PREPEND llvm_headers "${CMAKE_SYSROOT}")
  list(TRANSFORM llvm_libraries PREPEND "${CMAKE_SYSROOT}")
endif()

# The compiler's identity covers every source that can change a plan or a variant.
file(GLOB_RECURSE identity_sources CONFIGURE_DEPENDS *.[ch] ${CMAKE_SOURCE_DIR}/base/*.[ch])
file(GLOB format_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/artifacts/kernel_abi.h
     ${CMAKE_SOURCE_DIR}/artifacts/plan*.[ch] ${CMAKE_SOURCE_DIR}/artifacts/target*.[ch])
list(APPEND identity_sources ${format_sources}
     ${CMAKE_CURRENT_SOURCE_DIR}/import/onnx/onnx.proto)
file(GENERATE OUTPUT ${generated}/sources.txt CONTENT "${identity_sources}")
add_custom_command(
  OUTPUT ${generated}/sources_digest.h
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_SOURCE_DIR} -DLIST=${generated}/sources.txt
          -DOUTPUT=${generated}/sources_digest.h -P ${CMAKE_SOURCE_DIR}/cmake/SourcesDigest.cmake
  DEPENDS ${identity_sources} ${generated}/sources.txt
  VERBATIM)

croft_library(croft_identity SOURCES identity.c USES croft_compiler)
target_sources(croft_identity PRIVATE ${generated}/sources_digest.h)
target_include_directories(croft_identity SYSTEM PRIVATE ${generated} ${llvm_headers})

croft_library(croft_variant SOURCES variant.c llvm/*.c USES croft_identity Threads::Threads)
target_include_directories(croft_variant SYSTEM PRIVATE ${llvm_headers})
target_link_libraries(croft_variant PRIVATE ${llvm_libraries} -l:libstdc++.a m z zstd)

if(LLD)
  get_filename_component(lld_folder ${LLD} DIRECTORY)
  target_link_options(croft_variant INTERFACE -B${lld_folder} -fuse-ld=lld)
endif()
