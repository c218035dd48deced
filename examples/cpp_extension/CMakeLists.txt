cmake_minimum_required(VERSION 3.18...3.31)
project(decay_scan LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(fdx CONFIG REQUIRED)

set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The driver compiles this code for any later GPU")
nanobind_add_module(_native src/module.cpp)
target_link_libraries(_native PRIVATE fdx::fdx)

# Without a CUDA compiler, the module is built for the CPU alone.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  target_sources(_native PRIVATE src/launch.cu)
  target_compile_definitions(_native PRIVATE WITH_CUDA)
endif()

install(TARGETS _native LIBRARY DESTINATION decay_scan)
