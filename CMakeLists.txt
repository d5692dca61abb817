cmake_minimum_required(VERSION 3.25)

set(perclock_deps ${CMAKE_CURRENT_SOURCE_DIR}/build/deps)  # where ./run installs
if(SKBUILD)  # and where pip put the build requirements
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; print(m.distribution('scikit-build-core').locate_file(''))"
    OUTPUT_VARIABLE perclock_site_packages OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  list(PREPEND CMAKE_PREFIX_PATH ${perclock_site_packages})
endif()

include(cmake/sm120.cmake)

# sm_86 and sm_89 run the sm_80 code, sm_103 that of sm_100, and sm_121 that of sm_120. The PTX
# serves any other card.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})  # CMake itself reads it only in a new build folder
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 90-real 100-real 120-real)
endif()
include(cmake/find_nvcc.cmake)

# pyproject.toml reads the version from here.
project(perclock VERSION 0.1.0 LANGUAGES CXX CUDA)

include(CMakeDependentOption)
option(PERCLOCK_BUILD_BENCH "Build the instrument and the command, and not the kernels alone" ON)
cmake_dependent_option(PERCLOCK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL}
                       PERCLOCK_BUILD_BENCH OFF)
cmake_dependent_option(PERCLOCK_BUILD_PYTHON "Build the Python module" OFF PERCLOCK_BUILD_BENCH OFF)
option(PERCLOCK_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/compilers.cmake)
include(cmake/dependencies.cmake)
include(cmake/unity.cmake)
add_subdirectory(src)

if(PERCLOCK_BUILD_PYTHON)
  add_subdirectory(python)
endif()

# A wheel holds the Python package alone.
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(PERCLOCK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
