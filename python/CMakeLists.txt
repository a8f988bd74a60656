# The Python package, which is complete in build/python. Its extension holds all of libcroft.
if(NOT SKBUILD AND NOT Python_EXECUTABLE)
  set(Python_ROOT_DIR /usr)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${CMAKE_BINARY_DIR}/python/croft)
file(MAKE_DIRECTORY ${package}/capi ${package}/text)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/croft croft/*.py*
     croft/capi/*.py croft/text/*.py)
foreach(source ${sources} py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/croft/${source} ${package}/${source} SYMBOLIC)
endforeach()

add_library(croft_python MODULE native.c native_call.c native_dlpack.c native_fork.c
            native_generator.c native_labels.c)
target_link_libraries(croft_python PRIVATE libcroft_static Python::Module)
target_link_options(croft_python PRIVATE -Wl,--exclude-libs=ALL)
set_target_properties(croft_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})
