#include "tools/peak/probes/source.hpp"

#include <vector>

#include "base/embedded.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace perclock::internal {
namespace {

int word_bits(const Probe& probe) { return std::max(32, probe.element.slot_bits); }

int value_bits(const Element& element) {
  return element.exponent_bits == 0
             ? element.slot_bits
             : 1 + element.exponent_bits + element.mantissa_bits + element.low_padding_bits;
}

std::uint64_t in_every_slot(const Probe& probe, std::uint64_t bits) {
  std::uint64_t word = 0;
  for (int shift = 0; shift < word_bits(probe); shift += probe.element.slot_bits)
    word |= bits << static_cast<unsigned>(shift);
  return word;
}

std::uint64_t bit(int place) { return std::uint64_t{1} << static_cast<unsigned>(place); }

// Each row of a matrix is spread over four threads.
int b_words_of(const Probe& probe) {
  return depth_of(probe) * probe.element.slot_bits / word_bits(probe) / 4;
}

int a_words_of(const Probe& probe) {
  return probe.rows / 8 * b_words_of(probe) / (probe.sparse ? 2 : 1);
}

// The operands of an asm statement, numbered as they are added.
class Operands {
 public:
  std::string one(std::string_view constraint, const std::string& value) {
    (constraint.starts_with('+') ? outputs_ : inputs_)
        .push_back(formatted("\"{}\"({})", constraint, value));
    return formatted("%{}", outputs_.size() + inputs_.size() - 1);
  }

  std::string vector(std::string_view constraint, std::string_view array, int size) {
    std::vector<std::string> names;
    for (int i = 0; i < size; ++i) names.push_back(one(constraint, formatted("{}[{}]", array, i)));
    return "{" + joined(names, ", ") + "}";
  }

  std::string bindings() const { return joined(outputs_, ", ") + " : " + joined(inputs_, ", "); }

 private:
  std::vector<std::string> outputs_;
  std::vector<std::string> inputs_;
};

// The registers that hold one chain's accumulators, in each thread.
int sum_words_of(const Probe& probe) {
  return probe.rows * columns_of(probe) / 32 / (probe.accumulate == DType::f16 ? 2 : 1);
}

std::string statement_of(const Probe& probe, const std::string& ptx, const std::string& word) {
  Operands operands;
  const std::string sums = operands.vector("+" + word, "d", sum_words_of(probe));
  std::vector<std::string> list{sums, operands.vector(word, "a", a_words_of(probe))};
  if (probe.warpgroup) {
    list.push_back(operands.one("l", "b_descriptor"));
  } else {
    list.insert(list.end(), {operands.vector(word, "b", b_words_of(probe)), sums});
  }
  if (probe.sparse) list.push_back(operands.one("r", "kept") + ", 0");
  if (probe.scaling != ProbeScaling::none)
    list.insert(list.end(), 2, operands.one("r", "scales") + ", {0, 0}");
  if (probe.warpgroup) {
    // Add to the sums; for floats, negate neither operand; for 16 bits, do not transpose B.
    list.emplace_back("1");
    if (probe.element.exponent_bits > 0) list.emplace_back("1, 1");
    if (probe.element.slot_bits == 16) list.emplace_back("0");
  }
  return formatted(R"(asm volatile("{} {};" : {});)", ptx, joined(list, ", "), operands.bindings());
}

}  // namespace

std::uint64_t operand_mask(const Probe& probe) {
  const Element& element = probe.element;
  const std::uint64_t top = bit(value_bits(element) - 1);
  std::uint64_t slot = (top | (top - 1)) & ~(bit(element.low_padding_bits) - 1);
  // Without the top bit of its exponent, a value is under 2, and f16 can hold the sums.
  if (element.slot_bits == 8 && probe.accumulate == DType::f16) slot &= ~(top / 2);
  return in_every_slot(probe, slot);
}

std::string kernel_name(int chains) { return formatted("chains_{}", chains); }

std::string probe_source(const Probe& probe, const Arch& arch) {
  const ProbeResult described = describe_probe(probe, arch);
  const bool wide = word_bits(probe) == 64;
  const std::string word = wide ? "l" : "r";
  const std::uint64_t sign =
      probe.element.exponent_bits > 0 ? bit(value_bits(probe.element) - 1) : 0;

  std::string source = formatted("using Word = unsigned{};\n", wide ? " long long" : "");
  const auto define = [&](const char* type, const char* name, auto value) {
    source += formatted("constexpr {} {} = {};\n", type, name, value);
  };
  define("bool", "warpgroup", probe.warpgroup);
  define("bool", "emulated", described.status == ProbeStatus::emulated);
  define("bool", "visible_zeros", probe.is_control);
  define("int", "rows", probe.rows);
  define("int", "columns", columns_of(probe));
  define("int", "a_words", a_words_of(probe));
  define("int", "b_words", b_words_of(probe));
  define("int", "sum_words", sum_words_of(probe));
  define("int", "per_trip", per_trip(probe, arch));
  define("Word", "operand_mask", formatted("{:#x}", operand_mask(probe)));
  define("Word", "sign_bits", formatted("{:#x}", in_every_slot(probe, sign)));
  define("unsigned", "metadata", "0x44444444");  // the first half of each group is kept
  define("unsigned", "unit_scales",
         probe.scaling == ProbeScaling::nv ? "0x38383838" : "0x7f7f7f7f");
  source += formatted(
      R"(__device__ __forceinline__ void pin(Word& x) {{ asm volatile("" : "+{}"(x) :: "memory"); }}
__device__ __forceinline__ void issue(Word* d, const Word* a, const Word* b,
    unsigned long long b_descriptor, unsigned kept, unsigned scales) {{ {} }}
{})",
      word, statement_of(probe, described.ptx, word), tool_asset("tensor_loop.cuh"));
  for (const int chains : chain_counts(probe)) {
    source += formatted(
        R"(extern "C" __global__ __launch_bounds__({}, 1) void {}(const Word* a, const Word* b,
    Word* sums, long long* spans, int trips, unsigned zero) {{
  probe<{}>(a, b, sums, spans, trips, zero);
}}
)",
        32 * warp_counts(probe).back(), kernel_name(chains), chains);
  }
  return source;
}

}  // namespace perclock::internal
