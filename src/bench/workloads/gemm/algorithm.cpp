#include "bench/workloads/gemm/algorithm.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

AlgorithmChoice parse_algorithm(std::string_view text) {
  if (text.find(':') == std::string_view::npos) {
    try {
      return parse_count(text, 0, max_ranked_algorithms - 1);
    } catch (const InputError& error) {
      throw InputError(formatted("{}, or a configuration as a run reports it", error.what()));
    }
  }

  constexpr auto fields = names(AlgorithmField{});
  const std::vector<std::string_view> parts = split(text, ':');
  AlgorithmConfig config{};
  for (std::size_t i = 0; i < std::max(fields.size(), parts.size()); ++i) {
    std::int32_t value = 0;
    const bool named =
        i < fields.size() && i < parts.size() && lowercase(parts[i]).starts_with(fields.at(i));
    const std::string_view digits = named ? parts[i].substr(fields.at(i).size()) : "";
    const char* const end = digits.end();
    const auto [rest, error] = std::from_chars(digits.begin(), end, value);
    if (error != std::errc() || rest != end) {
      throw InputError(formatted("expected a configuration of the form {}N", joined(fields, "N:")));
    }
    config.at(i) = value;
  }
  return config;
}

std::string to_string(const AlgorithmChoice& choice) {
  if (const auto* const rank = std::get_if<std::size_t>(&choice)) return std::to_string(*rank);
  std::vector<std::string> parts;
  for (const std::int64_t value : std::get<AlgorithmConfig>(choice)) {
    parts.push_back(formatted("{}{}", names(AlgorithmField{}).at(parts.size()), value));
  }
  return joined(parts, ":");
}

}  // namespace perclock::internal
