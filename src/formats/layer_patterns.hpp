#pragma once

#include <functional>
#include <regex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace perclock::internal {

/// The layers that an entry of a config covers, as compressed-tensors writes them. A pattern is a
/// layer's name, "re:" and a regular expression, or a class of module. Where one cannot be
/// evaluated, the layer counts as covered.
class LayerPatterns {
 public:
  LayerPatterns(const std::vector<std::string>& targets, const std::vector<std::string>& ignored)
      : targets_(targets), ignored_(ignored) {}

  bool covers(std::string_view layer) const;

 private:
  struct List {
    std::set<std::string, std::less<>> names;
    std::vector<std::regex> expressions;
    bool is_open = false;  ///< it may hold more than `holds` can tell

    explicit List(const std::vector<std::string>& patterns);
    bool holds(std::string_view layer) const;
  };

  List targets_;
  List ignored_;
};

}  // namespace perclock::internal
