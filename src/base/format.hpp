#pragma once

#include <fmt/base.h>

#include <string>

namespace perclock::internal {

std::string formatted_from(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with its machinery compiled once. Header-only fmt would cost every file that
/// formats seconds of build time, and a system's shared libfmt would tie the binary to that system.
template <class... T>
std::string formatted(fmt::format_string<T...> pattern, T&&... arguments) {
  return formatted_from(pattern.get(), fmt::make_format_args(arguments...));
}

}  // namespace perclock::internal
