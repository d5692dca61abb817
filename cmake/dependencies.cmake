# Each library comes from the system if it is there, and else from upstream at a pinned release.
# The product uses only their headers, so its binary needs none of them at run time.

include(FetchContent)

find_package(Threads REQUIRED)
find_package(CUDAToolkit 13 REQUIRED)

# FetchContent's own error would not say what else can be done.
function(perclock_require_reachable name repository)
  string(TOUPPER ${name} key)
  if(FETCHCONTENT_SOURCE_DIR_${key} OR EXISTS ${FETCHCONTENT_BASE_DIR}/${name}-src)
    return()
  endif()
  execute_process(COMMAND git ls-remote ${repository} HEAD RESULT_VARIABLE failed TIMEOUT 60
                  OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${name} is not installed, and git cannot reach ${repository}. On Debian or "
                        "Ubuntu, install libcli11-dev libfmt-dev nlohmann-json3-dev libboost-dev "
                        "libeigen3-dev libtomlplusplus-dev libxxhash-dev; in a checkout, "
                        "./run --version does that.")
  endif()
endfunction()

# Defines the target deps::NAME.
function(perclock_header_library name header repository tag include_folder)
  find_path(PERCLOCK_${name}_INCLUDE_DIR ${header} PATH_SUFFIXES eigen3)
  set(folder ${PERCLOCK_${name}_INCLUDE_DIR})
  if(NOT folder)
    message(STATUS "Fetching ${name} ${tag} from ${repository}")
    perclock_require_reachable(${name} ${repository})
    # A SOURCE_SUBDIR without a CMakeLists.txt keeps the library's own build out of ours.
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(${name})
    set(folder ${${name}_SOURCE_DIR}/${include_folder})
  endif()
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(deps::${name} INTERFACE ${folder})
endfunction()

perclock_header_library(cli11 CLI/CLI.hpp https://github.com/CLIUtils/CLI11 v2.1.2 include)
perclock_header_library(fmt fmt/format.h https://github.com/fmtlib/fmt 9.1.0 include)
perclock_header_library(json nlohmann/json.hpp https://github.com/nlohmann/json v3.11.2 include)
perclock_header_library(toml toml++/toml.h https://github.com/marzer/tomlplusplus v3.3.0 include)
perclock_header_library(eigen Eigen/Core https://gitlab.com/libeigen/eigen 3.4.0 .)
perclock_header_library(xxhash xxhash.h https://github.com/Cyan4973/xxHash v0.8.1 .)
perclock_header_library(boost_math boost/math/distributions/students_t.hpp
                        https://github.com/boostorg/math boost-1.83.0 include)
if(NOT PERCLOCK_boost_math_INCLUDE_DIR)
  target_compile_definitions(deps::boost_math INTERFACE BOOST_MATH_STANDALONE)
endif()

find_file(PERCLOCK_PLOTLY_JS plotly.min.js
          HINTS ${PROJECT_SOURCE_DIR}/build/deps/plotly PATH_SUFFIXES plotly/package_data)
if(NOT PERCLOCK_PLOTLY_JS)
  message(FATAL_ERROR "plotly.min.js is missing. ./run installs it; or install plotly from PyPI and "
                      "set PERCLOCK_PLOTLY_JS to the file in its package_data folder.")
endif()

# Sets PERCLOCK_NAME_INCLUDE_DIR, for a header that some toolkits lack and PyPI has.
function(perclock_nvidia_header name header package)
  find_path(PERCLOCK_${name}_INCLUDE_DIR ${header}
            HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include
                  ${PROJECT_SOURCE_DIR}/build/deps/${package}
            PATH_SUFFIXES nvidia/cu13/include)
  if(NOT PERCLOCK_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} is missing. ./run installs it; or install ${package} from PyPI "
                        "and set PERCLOCK_${name}_INCLUDE_DIR to its include folder.")
  endif()
endfunction()

# NVIDIA's shared libraries are opened on first use, so only the static runtime is linked.
perclock_nvidia_header(NVML nvml.h nvidia-nvml-dev)
perclock_nvidia_header(CUPTI cupti.h nvidia-cuda-cupti)
find_path(PERCLOCK_CCCL_INCLUDE_DIR cuda/std/bit
          HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl REQUIRED)
add_library(deps::cuda INTERFACE IMPORTED GLOBAL)
target_include_directories(deps::cuda INTERFACE
  ${PERCLOCK_CCCL_INCLUDE_DIR} ${PERCLOCK_NVML_INCLUDE_DIR} ${PERCLOCK_CUPTI_INCLUDE_DIR})
target_link_libraries(deps::cuda INTERFACE CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})
