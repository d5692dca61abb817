# Three static libraries, each on top of the last, and the public shared ones over them.
# scripts/check_layers.py keeps the folders' includes one-way.

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

# All that a plug-in needs.
add_library(perclock_headers INTERFACE)
add_library(perclock::headers ALIAS perclock_headers)
target_include_directories(perclock_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(perclock_headers PROPERTIES EXPORT_NAME headers)

function(perclock_add_static_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "FOLDERS;SOURCES")
  list(TRANSFORM given_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE host)
  list(TRANSFORM given_FOLDERS APPEND /*.cu OUTPUT_VARIABLE device)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${host} ${device})
  list(FILTER sources EXCLUDE REGEX "/(api/[a-z_0-9]*.cpp|main.cpp|sm90.cu|sm120/[a-z]*.cu)$")
  add_library(${name} STATIC ${sources} ${given_SOURCES})
  target_link_libraries(${name} PRIVATE perclock_warnings)
  perclock_compile_by_folder(${name})
endfunction()

# Part of the public C++ API. Its copies of fmt and of CUDA's runtime stay hidden from the program's.
function(perclock_add_public_library name file)
  set(target perclock_${name}_library)
  add_library(${target} SHARED)
  add_library(perclock::${name} ALIAS ${target})
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_link_libraries(${target} PUBLIC perclock_headers PRIVATE ${ARGN} perclock_warnings)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  set_property(GLOBAL APPEND PROPERTY perclock_public_libraries ${target})
endfunction()

perclock_add_static_library(perclock_base FOLDERS base formats)
target_include_directories(perclock_base PUBLIC .)
target_link_libraries(perclock_base PUBLIC perclock_headers deps::cuda deps::fmt PRIVATE deps::json)
set_property(SOURCE base/format.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # it compiles fmt
# The quantizer's bytes must not depend on whether the CPU fuses a product with a sum. Without
# traps, its search for scales is vectorized.
set_property(SOURCE formats/nvfp4.cpp formats/mxfp4.cpp
             PROPERTY COMPILE_OPTIONS -ffp-contract=off -fno-trapping-math)

# Where NVIDIA's libraries and tools lay at build time. A wheel must not search there: pip's
# folder is temporary, and anyone could make it again.
set(toolkit_library_dir /usr/local/cuda/lib64)
set(cupti_library_dir /usr/local/cuda/extras/CUPTI/lib64)
set(disassembler_dir /usr/local/cuda/bin)
if(NOT SKBUILD)
  set(toolkit_library_dir ${CUDAToolkit_LIBRARY_DIR})
  if(PERCLOCK_CUPTI_INCLUDE_DIR)
    cmake_path(REPLACE_FILENAME PERCLOCK_CUPTI_INCLUDE_DIR lib OUTPUT_VARIABLE cupti_library_dir)
  endif()
  find_program(PERCLOCK_DISASSEMBLER nvdisasm HINTS ${perclock_deps}/nvdisasm ${CUDAToolkit_BIN_DIR}
               PATH_SUFFIXES nvidia/cu13/bin)
  if(PERCLOCK_DISASSEMBLER)
    cmake_path(GET PERCLOCK_DISASSEMBLER PARENT_PATH disassembler_dir)
  endif()
endif()
set_property(SOURCE base/cuda/shared_library.cpp PROPERTY COMPILE_DEFINITIONS
  PERCLOCK_TOOLKIT_LIBRARY_DIR="${toolkit_library_dir}"
  PERCLOCK_CUPTI_LIBRARY_DIR="${cupti_library_dir}")
set_property(SOURCE base/process.cpp PROPERTY COMPILE_DEFINITIONS
  PERCLOCK_DISASSEMBLER_DIR="${disassembler_dir}")

perclock_embed(kernel_asset ${CMAKE_CURRENT_SOURCE_DIR}/kernels/fp4/tuning_table.json)
perclock_add_static_library(perclock_kernels FOLDERS kernels SOURCES ${kernel_asset})
target_link_libraries(perclock_kernels PUBLIC perclock_base PRIVATE deps::json)

# Sources that use the instructions of one architecture alone.
function(perclock_add_kernels_for architecture)
  set(target perclock_sm${architecture})
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE perclock_headers deps::cuda perclock_warnings)
  target_compile_options(${target} PRIVATE
    -gencode=arch=compute_${architecture},code=sm_${architecture})
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_sources(perclock_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

perclock_add_kernels_for(90a kernels/nvfp4/sm90.cu kernels/mxfp4/sm90.cu kernels/moe/sm90.cu
  kernels/lossless/sm90.cu kernels/moe/lossless/sm90.cu)
if(perclock_builds_sm120)
  file(GLOB sm120_sources kernels/nvfp4/sm120/*.cu)
  perclock_add_kernels_for(120f ${sm120_sources})  # the family: sm_120 and sm_121
  target_include_directories(perclock_sm120f SYSTEM PRIVATE
    ${PERCLOCK_CUTLASS_DIR}/include ${PERCLOCK_CUTLASS_DIR}/tools/util/include)
  target_compile_options(perclock_sm120f PRIVATE --expt-relaxed-constexpr)
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS one_at_a_time=1)  # each takes gigabytes
  set_target_properties(perclock_sm120f PROPERTIES JOB_POOL_COMPILE one_at_a_time)
  set_property(SOURCE kernels/fp4/device_caps.cpp PROPERTY COMPILE_DEFINITIONS PERCLOCK_SM120)
endif()

add_library(perclock_kernels_api OBJECT kernels/api/fp4.cpp kernels/api/lossless.cpp
  kernels/api/moe.cpp)
target_link_libraries(perclock_kernels_api PRIVATE perclock_kernels perclock_warnings)
perclock_add_public_library(kernels perclock_kernels perclock_kernels_api perclock_kernels)

if(NOT PERCLOCK_BUILD_BENCH)
  return()
endif()

add_custom_target(perclock_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          "-DCOMPILER=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/build_info.hpp
          -P ${PROJECT_SOURCE_DIR}/cmake/build_info.cmake
  BYPRODUCTS build_info.hpp
  VERBATIM)

file(GLOB assets CONFIGURE_DEPENDS bench/report/html/*.css bench/report/html/*.js)
perclock_embed(report_asset ${assets} ${PERCLOCK_PLOTLY_JS})
perclock_add_static_library(perclock_bench FOLDERS bench SOURCES ${report_asset})
add_dependencies(perclock_bench perclock_build_info)
target_include_directories(perclock_bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(perclock_bench PUBLIC perclock_base deps::boost deps::nvml
  PRIVATE deps::cupti deps::eigen deps::json deps::xxhash)
# It changes with each commit.
set_property(SOURCE bench/run/provenance.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

add_library(perclock_bench_api OBJECT bench/api/perclock.cpp bench/api/result.cpp)
target_link_libraries(perclock_bench_api PRIVATE perclock_bench perclock_warnings)
perclock_add_public_library(bench perclock_bench perclock_bench_api perclock_bench)
target_sources(perclock_bench_library PRIVATE bench/api/without_tools.cpp)

file(GLOB assets CONFIGURE_DEPENDS tools/peak/probes/*.cuh ${PROJECT_SOURCE_DIR}/studies/*.toml)
perclock_embed(tool_asset ${assets})
perclock_add_static_library(perclock_tools FOLDERS tools cli SOURCES ${tool_asset})
target_link_libraries(perclock_tools PUBLIC perclock_bench perclock_kernels
  PRIVATE deps::cli11 deps::eigen deps::json deps::toml deps::xxhash)

# The instrument calls back into the tools: see bench/workloads/extensions.hpp.
add_library(perclock_all INTERFACE)
target_link_libraries(perclock_all INTERFACE "$<LINK_GROUP:RESCAN,perclock_tools,perclock_bench>")

add_executable(perclock cli/main.cpp)
target_link_libraries(perclock PRIVATE perclock_all perclock_warnings)
perclock_add_public_library(perclock perclock perclock_kernels_api perclock_bench_api perclock_all)
