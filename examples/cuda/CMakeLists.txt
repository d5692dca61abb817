# A project of its own, which finds an installed perclock:
#
#   cmake -S examples/cuda -B build/examples -DCMAKE_PREFIX_PATH=~/.local
#   cmake --build build/examples

cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80 90 CACHE STRING "")
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(perclock_examples LANGUAGES CXX CUDA)

find_package(perclock 0.1 REQUIRED)

add_executable(knockout knockout.cu)
target_link_libraries(knockout PRIVATE perclock::perclock)

add_library(scale MODULE scale.cu)
target_link_libraries(scale PRIVATE perclock::headers)
set_target_properties(scale PROPERTIES PREFIX "")
