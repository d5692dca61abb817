include(GoogleTest)

find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

add_library(fake_nvml SHARED support/fake_nvml.cpp)
target_include_directories(fake_nvml SYSTEM PRIVATE ${PERCLOCK_NVML_INCLUDE_DIR})
target_include_directories(fake_nvml PUBLIC .)
target_link_libraries(fake_nvml PRIVATE perclock_warnings)
set_target_properties(fake_nvml PROPERTIES CXX_VISIBILITY_PRESET default)

file(GLOB helpers CONFIGURE_DEPENDS support/*.cpp)
list(FILTER helpers EXCLUDE REGEX "/(fake_nvml|[a-z_]*_test).cpp$")
add_library(test_support STATIC ${helpers})
target_link_libraries(test_support PUBLIC
  perclock_all perclock::perclock deps::cupti fake_nvml deps::json GTest::gmock_main rapidcheck
  perclock_warnings)

file(GLOB_RECURSE cases CONFIGURE_DEPENDS *_test.cpp)
add_executable(perclock_tests ${cases})
target_link_libraries(perclock_tests PRIVATE test_support)
set_target_properties(perclock_tests PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
# Tests take far longer to optimise than to run. The simulator is the exception.
target_compile_options(perclock_tests PRIVATE -O0)
perclock_compile_by_folder(test_support perclock_tests)

# Two builds of one source, for the tests of `so`.
foreach(steps 100 102)
  add_library(plugin_${steps} MODULE plugins/chain.cu)
  target_compile_definitions(plugin_${steps} PRIVATE STEPS_PER_ROUND=${steps})
  target_link_libraries(plugin_${steps} PRIVATE perclock::headers perclock_warnings)
  # Visible, as a user's would be, so that the two builds' symbols clash.
  set_target_properties(plugin_${steps} PROPERTIES
    PREFIX "" CUDA_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
endforeach()

# scripts/fuzz builds it with Clang. Here it is only compiled, so that it cannot fall behind.
add_library(fuzz_target OBJECT fuzz/readers.cpp)
target_link_libraries(fuzz_target PRIVATE perclock_all perclock_warnings)

add_executable(planted plugins/planted.cu)
target_link_libraries(planted PRIVATE perclock_warnings)

gtest_discover_tests(perclock_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)
