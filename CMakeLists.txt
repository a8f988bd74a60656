cmake_minimum_required(VERSION 3.25)
project(croft VERSION 0.2.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
option(CROFT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CROFT_FUZZ "Build tests/fuzz with libFuzzer and the sanitizers; needs clang" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_compile_definitions(_GNU_SOURCE CROFT_VERSION="${PROJECT_VERSION}")
# With -fexceptions, SCOPED variables are released as base/no_memory.c unwinds the stack.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror
                    -fexceptions -ffp-contract=off -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(CROFT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(CROFT_SANITIZE OR CROFT_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Library.cmake)
enable_testing()

foreach(folder base schema artifacts compiler runner http coordinator worker terminal embedded
               submit values tester cli python bench tests)
  if(EXISTS ${CMAKE_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
include(cmake/Packages.cmake)
