#include "bench/analysis/operand_differences.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "base/units.hpp"

namespace perclock::internal {

std::optional<std::string> difference(const OperandRecord& ours, const OperandRecord& theirs) {
  const OperandContents& a = ours.contents;
  const OperandContents& b = theirs.contents;
  const double noise = 4 / std::sqrt(static_cast<double>(std::min(a.elements, b.elements)));
  const auto apart = [&](double x, double y) { return std::abs(x - y) > 0.02 + noise; };
  const auto shares = [](double x, double y, const char* what) {
    return formatted("{} {} against {}", format_percent(x), what, format_percent(y));
  };

  if (apart(a.zero_share, b.zero_share)) return shares(a.zero_share, b.zero_share, "zeros");
  if (apart(a.nan_share, b.nan_share)) return shares(a.nan_share, b.nan_share, "NaNs");
  if (ours.dtype == theirs.dtype && apart(a.bit_entropy, b.bit_entropy)) {
    return formatted("bit entropy {:.2f} against {:.2f}", a.bit_entropy, b.bit_entropy);
  }
  // Quantized types scale their values, so across types equal generators are the better guide.
  const bool generated = ours.generator && theirs.generator;
  const bool comparable =
      generated ? ours.generator != theirs.generator : ours.dtype == theirs.dtype;
  if (!comparable || !a.mean || !b.mean || !a.spread || !b.spread) return std::nullopt;
  const double tolerance = (0.1 + noise) * std::max(*a.spread, *b.spread);
  if (std::abs(*a.spread - *b.spread) > tolerance || std::abs(*a.mean - *b.mean) > tolerance) {
    return formatted("mean {:.2g} and spread {:.2g} against {:.2g} and {:.2g}", *a.mean, *a.spread,
                     *b.mean, *b.spread);
  }
  return std::nullopt;
}

const OperandRecord* counterpart(const std::vector<OperandRecord>& ours, std::size_t index,
                                 const std::vector<OperandRecord>& baseline) {
  const auto named = [&](const OperandRecord& operand) -> const OperandRecord* {
    const auto found = std::ranges::find(baseline, operand.name, &OperandRecord::name);
    return found == baseline.end() ? nullptr : &*found;
  };
  if (std::ranges::any_of(ours, named)) return named(ours[index]);
  return index < baseline.size() ? &baseline[index] : nullptr;
}

std::optional<std::string> first_operand_difference(const Description& ours,
                                                    const Description& baseline) {
  for (std::size_t i = 0; i < ours.operands.size(); ++i) {
    const OperandRecord* const theirs = counterpart(ours.operands, i, baseline.operands);
    if (theirs == nullptr) continue;
    if (const auto remark = difference(ours.operands[i], *theirs))
      return formatted("{} has {}", ours.operands[i].name, *remark);
  }
  return std::nullopt;
}

}  // namespace perclock::internal
