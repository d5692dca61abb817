# Writes the source of FUNCTION, of base/embedded.hpp, which serves each of FILES by its name. The
# assembler reads them, which takes a moment where a compiler would take minutes. The variable
# FUNCTION is set to that source.
function(perclock_embed function)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  set(${function} ${source} PARENT_SCOPE)
  set(assembly "")
  set(lookups "")
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    string(MAKE_C_IDENTIFIER "perclock_${name}" symbol)
    string(APPEND assembly
      "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${file}\"\n.byte 0\n.popsection)\");\n"
      "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];\n")
    string(APPEND lookups "  if (name == \"${name}\") return ${symbol};\n")
  endforeach()
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "base/embedded.hpp"
@assembly@
std::string_view perclock::internal::@function@(std::string_view name) {
@lookups@  return {};
}
]])
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${ARGN}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
