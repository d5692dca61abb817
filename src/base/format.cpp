#define FMT_HEADER_ONLY
#include "base/format.hpp"

#include <fmt/format.h>

namespace perclock::internal {

std::string formatted_from(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace perclock::internal
