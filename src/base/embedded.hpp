#pragma once

// Files that the build put into the program, by their names, such as "report.js" or "window.toml".
// Each is empty if there is none. src/CMakeLists.txt lists them.

#include <string_view>

namespace perclock::internal {

std::string_view kernel_asset(std::string_view name);
std::string_view report_asset(std::string_view name);
std::string_view tool_asset(std::string_view name);

}  // namespace perclock::internal
