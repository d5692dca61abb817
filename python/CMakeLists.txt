find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# STABLE_ABI takes effect in a wheel, from Python 3.12 on.
nanobind_add_module(perclock_native STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(perclock_native PRIVATE perclock_all perclock_warnings)
perclock_compile_by_folder(perclock_native)
# A framework has its own fmt and CUDA runtime, which must not meet ours.
target_link_options(perclock_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(perclock_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/perclock)

if(SKBUILD)
  install(TARGETS perclock_native DESTINATION perclock)
  install(FILES ${PROJECT_SOURCE_DIR}/include/perclock/plugin.h DESTINATION perclock/include/perclock)
else()
  # The package as a wheel lays it out, made of links, for the tests to import.
  file(GLOB files CONFIGURE_DEPENDS perclock/*.py perclock/*/__init__.py)
  list(TRANSFORM files REPLACE "(/python/perclock/[a-z_0-9]+)/__init__.py$" "\\1")
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/perclock)
  foreach(file ${files} ${PROJECT_SOURCE_DIR}/include)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${CMAKE_CURRENT_BINARY_DIR}/perclock/${name} SYMBOLIC)
  endforeach()
endif()
