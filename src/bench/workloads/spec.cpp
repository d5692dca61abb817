#include "bench/workloads/spec.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"

namespace perclock::internal {

Spec::Spec(std::string_view text) {
  constexpr std::size_t longest = 4096;
  if (text.size() > longest) {
    throw InputError(
        formatted("a workload has at most {} bytes, and this has {}", longest, text.size()));
  }
  const std::vector<std::string_view> parts = split(text, ',');
  kind_ = lowercase(trimmed(parts.front()));
  if (kind_.empty() || kind_.find('=') != std::string::npos) {
    throw InputError(
        in_quotes(text) +
        ": a workload starts with its kind, and has commas, not spaces, as in gemm,shape=4096");
  }
  for (const std::string_view part : std::span(parts).subspan(1)) {
    if (trimmed(part).empty()) continue;
    const std::size_t equals = part.find('=');
    const std::string key = lowercase(trimmed(part.substr(0, equals)));
    const std::string_view value =
        equals == std::string_view::npos ? "" : trimmed(part.substr(equals + 1));
    if (key.empty() || value.empty()) {
      throw InputError(formatted("\"{}\" in {}: expected key=value", part, text));
    }
    if (!values_.emplace(key, value).second) {
      throw InputError(formatted("{}: {}= is given twice", text, key));
    }
  }
}

std::optional<std::string> Spec::name() const {
  return has("name") ? std::optional(values_.at("name")) : std::nullopt;
}

std::map<std::string, std::string> Spec::values() const {
  std::map<std::string, std::string> result = values_;
  result.erase("name");
  return result;
}

std::vector<std::string> terms_of(const Spec& spec) {
  std::vector<std::string> terms{spec.kind()};
  for (const auto& [key, value] : spec.values()) terms.push_back(key + "=" + value);
  return terms;
}

void Spec::allow_only(std::vector<std::string_view> valid) const {
  valid.emplace_back("name");
  for (const auto& [key, value] : values_) {
    if (std::ranges::find(valid, key) == valid.end()) {
      throw InputError(unknown_choice(kind_ + " key", key, valid));
    }
  }
}

}  // namespace perclock::internal
