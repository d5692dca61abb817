#pragma once

// The tensor-core instructions that perclock can probe, as data.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/peak/result.hpp"

namespace perclock::internal {

/// A compiler's target, such as sm_120a.
struct Arch {
  int capability = 0;
  std::string suffix;  ///< "a", "f" or none
};

/// Reads "sm_90a" or "90a". Throws InputError with the cause alone.
Arch parse_arch(std::string_view text);
std::string to_string(const Arch& arch);

/// The target with all the instructions of a card.
Arch arch_of(int capability);

/// How an instruction reads an operand.
struct Element {
  std::string_view name;
  DType storage;  ///< of the buffer; a type narrower than a byte takes its bits from integers
  int slot_bits;
  int exponent_bits = 0;  ///< none for an integer
  int mantissa_bits = 0;
  int low_padding_bits = 0;
};

enum class ProbeScaling : std::uint8_t { none, mx, nv };

/// Sets of architectures that assemble alike.
enum Generations : std::uint8_t {
  nowhere = 0,
  ampere = 1,
  ada = 2,
  hopper = 4,
  data_centre_blackwell = 8,
  geforce_blackwell = 16,
};

struct Probe {
  std::string name;
  bool warpgroup = false;  ///< wgmma; otherwise mma.sync
  Element element;
  DType accumulate = DType::f32;
  int rows = 16;  ///< that one warp computes
  bool sparse = false;
  std::string_view kind;
  ProbeScaling scaling = ProbeScaling::none;
  std::string_view opcode;  ///< where it is native
  unsigned native_on = nowhere;
  unsigned emulated_on = nowhere;
  unsigned fastest_on = nowhere;  ///< where no instruction is faster for its types
  bool is_control = false;        ///< its operands are zeros that the compiler can see
};

std::span<const Probe> all_probes();

/// Throws InputError, which suggests the nearest name.
const Probe& find_probe(std::string_view name);

// The shape that one warp computes. A sparse instruction's depth is that of the dense product.
int columns_of(const Probe& probe);
int depth_of(const Probe& probe);

/// Instructions in one iteration of the loop, whatever the number of chains.
int per_trip(const Probe& probe, const Arch& arch);

// What a sweep tries.
std::vector<int> warp_counts(const Probe& probe);
std::vector<int> chain_counts(const Probe& probe);

/// What can be said without compiling or running it.
ProbeResult describe_probe(const Probe& probe, const Arch& arch);

}  // namespace perclock::internal
