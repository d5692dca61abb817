# A user's project with no CUDA in it. scripts/check_packages builds it against an installation.

cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(perclock REQUIRED)
add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE perclock::perclock)
