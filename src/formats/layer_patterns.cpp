#include "formats/layer_patterns.hpp"

#include <algorithm>

#include "base/names.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t most_expressions = 100;

// Counted repeats and look-aheads multiply the work.
bool is_costly(const std::string& pattern) {
  const auto has = [&](std::string_view part) { return pattern.find(part) != std::string::npos; };
  return pattern.size() > 1000 || std::ranges::any_of(name_list("{", "(?=", "(?!"), has);
}

}  // namespace

LayerPatterns::List::List(const std::vector<std::string>& patterns) : is_open(patterns.empty()) {
  for (const std::string& pattern : patterns) {
    if (!pattern.starts_with("re:")) {
      const bool is_class = pattern.empty() || (pattern[0] >= 'A' && pattern[0] <= 'Z');
      names.insert(pattern);
      is_open = is_open || (is_class && pattern != "Linear");
    } else if (is_costly(pattern) || expressions.size() == most_expressions) {
      is_open = true;
    } else {
      try {
        // This mode of libstdc++ never backtracks, so no expression takes exponential time.
        expressions.emplace_back(pattern.substr(3), std::regex_constants::__polynomial);
      } catch (const std::regex_error&) {
        is_open = true;
      }
    }
  }
}

bool LayerPatterns::List::holds(std::string_view layer) const {
  return names.contains(layer) || std::ranges::any_of(expressions, [&](const std::regex& each) {
           return std::regex_search(layer.begin(), layer.end(), each,
                                    std::regex_constants::match_continuous);
         });
}

bool LayerPatterns::covers(std::string_view layer) const {
  if (ignored_.holds(layer)) return false;
  const bool is_linear = layer.find("embed") == std::string_view::npos;
  return targets_.is_open || targets_.holds(layer) ||
         (is_linear && targets_.names.contains("Linear"));
}

}  // namespace perclock::internal
