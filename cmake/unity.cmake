# Most of a file's compile time goes to the headers and templates that its neighbours use too. So the
# .cpp files of a folder are compiled as one, and their private names must differ.

option(PERCLOCK_UNITY_BUILD "Compile the C++ files of each folder together" ON)

# CMake leaves out a file that has flags of its own, or SKIP_UNITY_BUILD_INCLUSION.
function(perclock_compile_by_folder)
  foreach(target ${ARGN})
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD ${PERCLOCK_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    foreach(source ${sources})
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder)
      string(MAKE_C_IDENTIFIER "${folder}" group)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
    endforeach()
  endforeach()
endfunction()
