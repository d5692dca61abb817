# CMake looks for nvcc on the PATH alone. This also finds pip's, the toolkit's, and ./run's.

if(DEFINED CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
  return()
endif()

# The build requirement comes first, since the CUDA headers that pip installed are of its version.
set(toolkit ${perclock_site_packages}/nvidia/cu13)
if(SKBUILD AND EXISTS ${toolkit}/bin/nvcc)
  # The wheels lack two links that nvcc and CMake look for.
  file(CREATE_LINK lib ${toolkit}/lib64 SYMBOLIC)
  file(CREATE_LINK libcudart.so.13 ${toolkit}/lib/libcudart.so SYMBOLIC)
  set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc CACHE FILEPATH "CUDA compiler")
  return()
endif()

function(perclock_is_cuda_13 result nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE text ERROR_QUIET)
  if(NOT text MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(nvcc nvcc NO_CACHE VALIDATOR perclock_is_cuda_13 PATH_SUFFIXES bin
             PATHS ENV CUDA_HOME /usr/local/cuda ${perclock_deps}/cuda/nvidia/cu13)
if(NOT nvcc)
  message(FATAL_ERROR "Building perclock needs nvcc from CUDA 13 or newer. Set CUDACXX to it; or, "
                      "in a checkout, first call ./run --version, which gets NVIDIA's packages.")
endif()
set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "CUDA compiler")
