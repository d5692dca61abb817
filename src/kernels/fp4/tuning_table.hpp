#pragma once

// Which variant was the fastest, by architecture and shape. docs/reference/kernels.md gives the
// format.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/fp4/variant.hpp"

namespace perclock::internal {

struct TunedShape {
  std::string arch;  ///< such as "sm_90"
  bool is_w4a4 = false;
  int m = 0;
  int n = 0;
  int k = 0;
  Variant variant = Variant::mma;
  std::string device;  ///< on which it was measured
};

struct TuningTable {
  std::string source;  ///< its name in a dispatch reason
  std::vector<TunedShape> entries;
};

/// The environment variable with the path of the user's table.
inline constexpr const char* tuning_table_variable = "PERCLOCK_NVFP4_TABLE";

/// Throws InputError, which names the file and the entry.
TuningTable read_tuning_table(const std::filesystem::path& path);

/// The user's own, if there is one, and then the built-in one.
std::vector<TuningTable> tuning_tables();

/// Replaces the entry for the same architecture and problem, if there is one.
void enter(TuningTable& table, const TunedShape& entry);

std::string to_json(const TuningTable& table);

}  // namespace perclock::internal
