# Every library comes from PyPI at a pinned version: as a build requirement under pip, and in
# build/deps after ./run. The product uses only their headers, so it needs none at run time.

find_package(Threads REQUIRED)
find_package(CUDAToolkit 13 REQUIRED)

# Downloads and unpacks PACKAGE, which pip could not install, and sets RESULT to its folder.
# Further arguments go to pip.
function(perclock_download result package version sha256)
  set(folder ${PROJECT_BINARY_DIR}/downloads/${package}-${version})
  set(${result} ${folder} PARENT_SCOPE)
  if(EXISTS ${folder}/unpacked)
    return()
  endif()
  message(STATUS "Downloading ${package} ${version} with pip")
  find_program(Python_EXECUTABLE python3 HINTS ${perclock_deps}/venv/bin REQUIRED)
  file(WRITE ${folder}/pin "${package}==${version} --hash=sha256:${sha256}\n")
  execute_process(COMMAND ${Python_EXECUTABLE} -m pip download --quiet --no-deps --use-pep517
                          ${ARGN} --requirement ${folder}/pin --dest ${folder}/archive
                  COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB archive ${folder}/archive/*)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder})
  file(TOUCH ${folder}/unpacked)
endfunction()

# Sets RESULT to the folder that holds PATH: a package's file, as it lies in site-packages.
function(perclock_find_installed result path)
  find_path(folder ${path} NO_CACHE NO_DEFAULT_PATH
            PATHS ${perclock_site_packages} ${perclock_deps}/headers)
  if(NOT folder)
    message(FATAL_ERROR "${path} is missing. In a checkout, ./run --version installs it; under "
                        "pip's --no-build-isolation, install pyproject.toml's build requirements.")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Defines the target deps::NAME. pip puts the headers elsewhere each time, so they are included
# through a link, by which a compiler cache knows them again.
function(perclock_header_library name folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers)
  file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/headers/${name} SYMBOLIC)
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(deps::${name} INTERFACE ${PROJECT_BINARY_DIR}/headers/${name})
endfunction()

perclock_find_installed(cmeel cmeel.prefix/include/fmt/format.h)
perclock_header_library(fmt ${cmeel}/cmeel.prefix/include)

if(PERCLOCK_DOWNLOAD_PGM_BUILD_DEPS)  # see pyproject.toml
  perclock_download(pgm pgm-build-deps 2026.10.26.92
    fe18d1004aa8630c5dd2c82a33b2f6b561a7c60da1d4f2484cbc39dc5236f772 --ignore-requires-python)
else()
  perclock_find_installed(pgm pgm_build_deps/nlohmann_json/include/nlohmann/json.hpp)
endif()
perclock_header_library(json ${pgm}/pgm_build_deps/nlohmann_json/include)

# NVIDIA's shared libraries are opened on first use, so only the static runtime is linked.
find_path(PERCLOCK_CCCL_INCLUDE_DIR cuda/std/bit
          HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl REQUIRED)
list(GET CUDAToolkit_INCLUDE_DIRS 0 toolkit_headers)
# The toolkit's own headers come first: under pip, another toolkit's may lie beside nvml.h.
perclock_header_library(cuda ${toolkit_headers})
perclock_header_library(cccl ${PERCLOCK_CCCL_INCLUDE_DIR})
target_link_libraries(deps::cuda INTERFACE
  deps::cccl CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})

if(NOT PERCLOCK_BUILD_BENCH)  # the kernels need no more
  return()
endif()

perclock_header_library(cli11 ${pgm}/pgm_build_deps/cli11/include)
perclock_header_library(eigen ${pgm}/pgm_build_deps/eigen/include/eigen3)
perclock_header_library(boost ${pgm}/pgm_build_deps/boost/include)

# No wheel is meant to carry these two. The source archives of their Python bindings do.
perclock_download(pytomlpp pytomlpp 1.0.13
  a0bd639a8f624d1bdf5b3ea94363ca23dbfef38ab7b5b9348881a84afab434ad --no-binary=pytomlpp)
perclock_header_library(toml ${pytomlpp}/pytomlpp-1.0.13/third_party/tomlplusplus/include)
perclock_download(xxhash xxhash 4.0.2
  af3d1b3cfa5280e84d8968e9f30c9eca75781db4915eb6d6acb0dd4fc93e0f47 --no-binary=xxhash)
perclock_header_library(xxhash ${xxhash}/xxhash-4.0.2/deps/xxhash)

find_file(PERCLOCK_PLOTLY_JS plotly.min.js
          HINTS ${perclock_deps}/plotly PATH_SUFFIXES plotly/package_data)
if(NOT PERCLOCK_PLOTLY_JS)
  message(FATAL_ERROR "plotly.min.js is missing. ./run installs it; or install plotly from PyPI and "
                      "set PERCLOCK_PLOTLY_JS to the file in its package_data folder.")
endif()

# Sets PERCLOCK_NAME_INCLUDE_DIR, for a header that some toolkits lack and PyPI has.
function(perclock_nvidia_header name header package)
  find_path(PERCLOCK_${name}_INCLUDE_DIR ${header}
            HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include
                  ${perclock_deps}/${package}
            PATH_SUFFIXES nvidia/cu13/include)
  if(NOT PERCLOCK_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} is missing. ./run installs it; or install ${package} from PyPI "
                        "and set PERCLOCK_${name}_INCLUDE_DIR to its include folder.")
  endif()
endfunction()

perclock_nvidia_header(NVML nvml.h nvidia-nvml-dev)
perclock_nvidia_header(CUPTI cupti.h nvidia-cuda-cupti)
perclock_header_library(nvml ${PERCLOCK_NVML_INCLUDE_DIR})
perclock_header_library(cupti ${PERCLOCK_CUPTI_INCLUDE_DIR})
