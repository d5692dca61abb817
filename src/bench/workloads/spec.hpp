#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "perclock/error.hpp"

namespace perclock::internal {

/// A workload as the user wrote it: `kind,key=value,...`. Kinds and keys ignore case.
class Spec {
 public:
  explicit Spec(std::string_view text);

  const std::string& kind() const { return kind_; }
  bool has(const std::string& key) const { return values_.contains(key); }
  std::optional<std::string> name() const;

  /// Every key but `name`, with its value.
  std::map<std::string, std::string> values() const;

  /// Refuses every key but these and `name`, suggesting the nearest.
  void allow_only(std::vector<std::string_view> valid) const;

  /// `parse` of the key's value, or of `fallback`. Its InputError gains "key=value: " in front.
  template <class Parse>
  auto get(const std::string& key, std::string_view fallback, Parse parse) const {
    const std::string text(has(key) ? values_.at(key) : fallback);
    try {
      return parse(text);
    } catch (const InputError& error) {
      throw InputError(key + "=" + text + ": " + error.what());
    }
  }

 private:
  std::string kind_;
  std::map<std::string, std::string> values_;
};

/// Whether a key chooses the values of operands, in a workload of any kind.
inline bool chooses_operands(std::string_view key) {
  return key == "operands" || key == "a" || key == "b" || key == "scales";
}

/// The kind, then each "key=value".
std::vector<std::string> terms_of(const Spec& spec);

}  // namespace perclock::internal
