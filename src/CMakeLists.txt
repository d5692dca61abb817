add_custom_target(perclock_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          "-DCOMPILER=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/build_info.hpp
          -P ${PROJECT_SOURCE_DIR}/cmake/build_info.cmake
  BYPRODUCTS build_info.hpp
  VERBATIM)

# All that a plug-in needs.
add_library(perclock_headers INTERFACE)
add_library(perclock::headers ALIAS perclock_headers)
target_include_directories(perclock_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(perclock_headers PROPERTIES EXPORT_NAME headers)

# What lies behind the front ends. scripts/check_layers.py keeps the folders' includes one-way.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(REMOVE_ITEM sources ${api_sources} ${cli_sources})
list(FILTER sources EXCLUDE REGEX "/kernels/nvfp4/(sm90_wgmma.cu|sm120/)")
list(FILTER cli_sources EXCLUDE REGEX /main.cpp$)

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
file(GLOB assets CONFIGURE_DEPENDS io/html/*.css io/html/*.js workloads/probes/*.cuh
                                   kernels/nvfp4/tuning_table.json
                                   ${PROJECT_SOURCE_DIR}/studies/*.toml)
perclock_embed(${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp ${assets} ${PERCLOCK_PLOTLY_JS})

add_library(perclock_core STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_dependencies(perclock_core perclock_build_info)
target_include_directories(perclock_core PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(perclock_core
  PUBLIC perclock_headers deps::cuda deps::fmt
  PRIVATE deps::boost_math deps::eigen deps::json deps::toml deps::xxhash perclock_warnings)

# Sources that use the instructions of one architecture alone.
function(perclock_add_kernels_for architecture)
  set(target perclock_sm${architecture})
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE perclock_headers deps::cuda perclock_warnings)
  target_compile_options(${target} PRIVATE
    -gencode=arch=compute_${architecture},code=sm_${architecture})
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_sources(perclock_core PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

perclock_add_kernels_for(90a kernels/nvfp4/sm90_wgmma.cu)
if(perclock_builds_sm120)
  file(GLOB sm120_sources kernels/nvfp4/sm120/*.cu)
  perclock_add_kernels_for(120f ${sm120_sources})  # the family: sm_120 and sm_121
  target_include_directories(perclock_sm120f SYSTEM PRIVATE
    ${PERCLOCK_CUTLASS_DIR}/include ${PERCLOCK_CUTLASS_DIR}/tools/util/include)
  target_compile_options(perclock_sm120f PRIVATE --expt-relaxed-constexpr)
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS one_at_a_time=1)  # each takes gigabytes
  set_target_properties(perclock_sm120f PROPERTIES JOB_POOL_COMPILE one_at_a_time)
  set_property(SOURCE kernels/nvfp4/card.cpp PROPERTY COMPILE_DEFINITIONS PERCLOCK_SM120)
endif()

# Where NVIDIA's libraries and tools lay at build time. A wheel must not search there: pip's
# folder is temporary, and anyone could make it again.
set(toolkit_library_dir /usr/local/cuda/lib64)
set(cupti_library_dir /usr/local/cuda/extras/CUPTI/lib64)
set(disassembler_dir /usr/local/cuda/bin)
if(NOT SKBUILD)
  set(toolkit_library_dir ${CUDAToolkit_LIBRARY_DIR})
  cmake_path(REPLACE_FILENAME PERCLOCK_CUPTI_INCLUDE_DIR lib OUTPUT_VARIABLE cupti_library_dir)
  find_program(PERCLOCK_DISASSEMBLER nvdisasm HINTS ${perclock_deps}/nvdisasm ${CUDAToolkit_BIN_DIR}
               PATH_SUFFIXES nvidia/cu13/bin)
  if(PERCLOCK_DISASSEMBLER)
    cmake_path(GET PERCLOCK_DISASSEMBLER PARENT_PATH disassembler_dir)
  endif()
endif()
set_property(SOURCE runtime/shared_library.cpp PROPERTY COMPILE_DEFINITIONS
  PERCLOCK_TOOLKIT_LIBRARY_DIR="${toolkit_library_dir}"
  PERCLOCK_CUPTI_LIBRARY_DIR="${cupti_library_dir}")
set_property(SOURCE runtime/process.cpp PROPERTY COMPILE_DEFINITIONS
  PERCLOCK_DISASSEMBLER_DIR="${disassembler_dir}")

# The command line, for the binary and for the Python package's command.
add_library(perclock_cli STATIC ${cli_sources})
target_link_libraries(perclock_cli PUBLIC perclock_core PRIVATE deps::cli11 perclock_warnings)

add_executable(perclock cli/main.cpp)
target_link_libraries(perclock PRIVATE perclock_cli perclock_warnings)

# The public C++ API. Its copies of fmt and of CUDA's runtime stay hidden from the program's own.
add_library(perclock_library SHARED ${api_sources})
add_library(perclock::perclock ALIAS perclock_library)
target_compile_features(perclock_library PUBLIC cxx_std_17)
target_link_libraries(perclock_library PUBLIC perclock_headers PRIVATE perclock_core perclock_warnings)
target_link_options(perclock_library PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(perclock_library PROPERTIES
  OUTPUT_NAME perclock EXPORT_NAME perclock VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

perclock_compile_by_folder(perclock_core perclock_cli perclock_library)
# It changes with each commit.
set_property(SOURCE app/provenance.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
