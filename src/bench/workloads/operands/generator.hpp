#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/model/enums.hpp"
#include "bench/workloads/operands/tensor_file.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(OperandKind, normal, uniform, sign, integers, codes, constant, zeros, denormal)

/// How to fill an operand. docs/reference/workloads.md defines each kind.
struct Generator {
  OperandKind kind = OperandKind::normal;
  double zero_share = 1;           ///< for `zeros`, whose other elements are normal
  std::optional<TensorFile> file;  ///< if set, it gives the values
  bool operator==(const Generator&) const = default;
};

inline constexpr std::string_view file_prefix = "file:";

/// Whether an operand kind, as the user wrote it, is a file's.
bool names_file(std::string_view text);

/// In lower case, unless it names a file.
std::string folded(std::string_view text);

/// Reads "normal", "zeros:0.9" or "file:w.npy". Refuses a kind that the type cannot hold.
Generator parse_generator(std::string_view text, DType dtype);

std::string to_string(const Generator& generator);

/// As a workload spells them: one term if they are equal, and else two.
std::vector<std::string> operand_terms(const Generator& a, const Generator& b);

}  // namespace perclock::internal
