# Decides whether CUTLASS's SM120 kernels are built, each of which takes minutes and gigabytes.
# Included before the default architectures are set, since those do not count as asking.

set(PERCLOCK_SM120 AUTO CACHE STRING
    "Build CUTLASS's SM120 kernels: ON, OFF, or AUTO if sm_120 or sm_121 is asked for or present")

set(perclock_builds_sm120 ${PERCLOCK_SM120})
if(PERCLOCK_SM120 STREQUAL AUTO)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present TIMEOUT 30 ERROR_QUIET)
  set(perclock_builds_sm120 OFF)
  if("${CMAKE_CUDA_ARCHITECTURES};$ENV{CUDAARCHS};${present}" MATCHES "12\\.?[01]")
    set(perclock_builds_sm120 ON)
  endif()
endif()

if(perclock_builds_sm120)
  find_path(PERCLOCK_CUTLASS_DIR include/cutlass/gemm/collective/sm120_blockscaled_mma_tma.hpp
            HINTS ${CUTLASS_ROOT} ENV CUTLASS_ROOT
            PATHS ${perclock_site_packages} ${perclock_deps}/cutlass
            PATH_SUFFIXES cutlass_library/source NO_DEFAULT_PATH)
  if(NOT PERCLOCK_CUTLASS_DIR)
    message(FATAL_ERROR "The SM120 kernels need CUTLASS 4.2 or newer. ./run installs it; or set "
                        "CUTLASS_ROOT to its folder, or PERCLOCK_SM120 to OFF.")
  endif()
endif()
