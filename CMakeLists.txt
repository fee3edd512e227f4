cmake_minimum_required(VERSION 3.22)
project(Overspill VERSION 0.1.0 LANGUAGES C CXX)

set(OVERSPILL_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if it is found")
set(OVERSPILL_SANITIZE "" CACHE STRING "What to give -fsanitize=, such as address,undefined")
option(OVERSPILL_WERROR "Treat compiler warnings as errors, by default if CI is set" $ENV{CI})
option(OVERSPILL_TESTS "Build the tests, samples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(OVERSPILL_PYTHON "Build the Python package, for the interpreter Python_EXECUTABLE" OFF)

# Most of a source's time to compile goes on headers that they all share.
option(CMAKE_UNITY_BUILD "Join many sources into one unit" ${PROJECT_IS_TOP_LEVEL})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # So that what is installed still finds CUDA and conda's libraries.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(SKBUILD)
  # pip has no terminal to ask for a password on, so anyone but root is told what to install.
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/install-packages build --unattended)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

# Designated initialisers leave out the members that have defaults.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wno-missing-field-initializers>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  # GCC bug 105329: this version reports an overlap in every `"text" + std::string`.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
if(OVERSPILL_WERROR)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Wall,-Werror>")
endif()
add_link_options(LINKER:--as-needed)
if(OVERSPILL_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${OVERSPILL_SANITIZE};-fno-sanitize-recover=all;-O1;-g1>")
  add_link_options(-fsanitize=${OVERSPILL_SANITIZE})
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()

add_subdirectory(scheduler)
add_subdirectory(kernels)
add_subdirectory(io)
add_subdirectory(runtime)
add_subdirectory(cli)
if(OVERSPILL_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(OVERSPILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(samples)
  add_subdirectory(bench)
endif()
