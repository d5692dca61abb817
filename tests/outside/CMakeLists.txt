# A user's project with no CUDA in it. scripts/check_packages builds it against an installation.

cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(perclock REQUIRED)
add_executable(with_kernels kernels.cpp)
target_link_libraries(with_kernels PRIVATE perclock::kernels)
if(TARGET perclock::bench)
  foreach(library bench perclock)
    add_executable(with_${library} main.cpp)
    target_link_libraries(with_${library} PRIVATE perclock::${library})
  endforeach()
endif()
