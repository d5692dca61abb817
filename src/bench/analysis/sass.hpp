#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace perclock::internal {

/// One line of a disassembly, such as "@!P0 BRA 0x1f0". A branch ends in its target's address.
struct Instruction {
  std::uint64_t address = 0;
  std::string text;
};

/// With its modifiers, such as "HMMA.16816.F32".
std::string_view mnemonic_of(const Instruction& instruction);

/// "HMMA" and "HMMA.16816" are opcodes of that one, and "HMM" is not.
bool has_opcode(const Instruction& instruction, std::string_view opcode);

/// The address that a branch or a call ends in.
std::optional<std::uint64_t> target_of(const Instruction& instruction);

/// Instructions go by their index in the kernel.
struct Loop {
  std::size_t header = 0;         ///< every trip starts here
  std::vector<std::size_t> body;  ///< ascending; it can have gaps
};

bool contains(const Loop& loop, std::size_t instruction);

class Flow {
 public:
  using Marks = std::vector<bool>;

  /// The code is not empty, and starts at its entry.
  explicit Flow(std::span<const Instruction> code);

  /// Whether every branch has its target, and no path runs off the end.
  bool is_whole() const { return is_whole_; }

  /// Smallest first. A backward branch makes a loop only if every path to it passes its target:
  /// compilers also put rare paths at the end, from where they branch back.
  std::vector<Loop> loops() const;

  /// What can follow or precede `start`, without beginning a new trip of any of `cut`.
  Marks after(std::size_t start, std::span<const Loop> cut = {}) const;
  Marks before(std::size_t start, std::span<const Loop> cut = {}) const;

  /// The instructions of the subroutine that this one calls, if it is a call.
  std::vector<std::size_t> callee(std::size_t instruction) const;

 private:
  void link(std::size_t from, std::size_t to);
  void sort_out_calls(std::span<const Instruction> code);
  void link_switches(const std::vector<std::size_t>& indirect);
  bool is_entry(std::size_t instruction) const;

  // The trips that pass none of the loop's ways out are another loop, with the same header. In
  // cuBLAS's kernels, each tile's epilogue branches straight back into the main loop.
  std::optional<Loop> loop_within(const Loop& loop) const;

  std::vector<std::size_t> entries_{0};         // the kernel's, and its subroutines'
  std::vector<std::vector<std::size_t>> next_;  // a call leads to the instruction after it
  std::vector<std::vector<std::size_t>> previous_;
  std::vector<std::optional<std::size_t>> calls_;
  Marks may_end_;
  bool is_whole_ = true;
};

}  // namespace perclock::internal
