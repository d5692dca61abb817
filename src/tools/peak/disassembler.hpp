#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/known.hpp"
#include "bench/analysis/sass.hpp"

namespace perclock::internal {

/// By the kernels' names.
using Disassembly = std::map<std::string, std::vector<Instruction>>;

/// Runs nvdisasm. It needs no GPU.
Known<Disassembly> disassemble(const std::string& cubin);

/// Reads what nvdisasm prints, and gives each branch the address of its label.
Disassembly read_disassembly(std::string_view text);

}  // namespace perclock::internal
