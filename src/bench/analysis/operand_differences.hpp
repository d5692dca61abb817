#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/model/case.hpp"

namespace perclock::internal {

/// The first statistic in which two buffers differ by more than two draws from one source would.
std::optional<std::string> difference(const OperandRecord& ours, const OperandRecord& theirs);

/// The baseline's operand of the same name; or, if the two cases share no name, in the same place.
const OperandRecord* counterpart(const std::vector<OperandRecord>& ours, std::size_t index,
                                 const std::vector<OperandRecord>& baseline);

/// With the operand's name.
std::optional<std::string> first_operand_difference(const Description& ours,
                                                    const Description& baseline);

}  // namespace perclock::internal
