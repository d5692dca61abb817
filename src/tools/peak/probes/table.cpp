#include "tools/peak/probes/table.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

constexpr Element f16{"f16", DType::f16, 16, 5, 10};
constexpr Element bf16{"bf16", DType::bf16, 16, 8, 7};
constexpr Element tf32{"tf32", DType::tf32, 32, 8, 10, 13};
constexpr Element f64{"f64", DType::f64, 64, 11, 52};
constexpr Element s8{"s8", DType::int8, 8};
constexpr Element s4{"s4", DType::int8, 4};
constexpr Element e4m3{"e4m3", DType::e4m3, 8, 4, 3};
constexpr Element e3m2{"e3m2", DType::int8, 8, 3, 2};
constexpr Element e2m1_in_a_byte{"e2m1", DType::int8, 8, 2, 1, 2};
constexpr Element e2m1{"e2m1", DType::int8, 4, 2, 1};

constexpr unsigned sm120 = geforce_blackwell;
constexpr unsigned big_tensor_cores = hopper | data_centre_blackwell;
constexpr unsigned blackwell = data_centre_blackwell | sm120;
constexpr unsigned mma_leads = ampere | ada | sm120;
constexpr unsigned everywhere = mma_leads | big_tensor_cores;

std::vector<Probe> dense_probes() {
  constexpr DType half = DType::f16;
  constexpr DType single = DType::f32;
  constexpr DType integer = DType::int32;
  const auto mma = [](const char* name, Element element, DType accumulate, const char* opcode,
                      unsigned native_on, unsigned emulated_on, unsigned fastest_on) {
    return Probe{name,   false,     element,     accumulate, 16, false, "", ProbeScaling::none,
                 opcode, native_on, emulated_on, fastest_on};
  };
  const auto wgmma = [&](const char* name, Element element, DType accumulate, const char* opcode) {
    Probe probe = mma(name, element, accumulate, opcode, hopper, nowhere, hopper);
    probe.warpgroup = true;
    return probe;
  };
  const auto of_kind = [&](const char* name, Element element, const char* kind,
                           ProbeScaling scaling, const char* opcode, unsigned fastest_on) {
    Probe probe = mma(name, element, single, opcode, sm120, nowhere, fastest_on);
    probe.kind = kind;
    probe.scaling = scaling;
    return probe;
  };
  Probe small_f64 = mma("mma.f64", f64, DType::f64, "DMMA", everywhere, nowhere, mma_leads);
  small_f64.rows = 8;
  // clang-format off
  return {
    wgmma("wgmma.f16",  f16,  single,  "HGMMA"),
    wgmma("wgmma.bf16", bf16, single,  "HGMMA"),
    wgmma("wgmma.tf32", tf32, single,  "HGMMA"),
    wgmma("wgmma.e4m3", e4m3, single,  "QGMMA"),
    wgmma("wgmma.s8",   s8,   integer, "IGMMA"),
    //                                             native on     emulated on               fastest on
    mma("mma.f16",         f16,  single,  "HMMA", everywhere,   nowhere,                  mma_leads),
    mma("mma.f16.acc16",   f16,  half,    "HMMA", everywhere,   nowhere,                  mma_leads),
    mma("mma.bf16",        bf16, single,  "HMMA", everywhere,   nowhere,                  mma_leads),
    mma("mma.tf32",        tf32, single,  "HMMA", everywhere,   nowhere,                  mma_leads),
    mma("mma.s8",          s8,   integer, "IMMA", everywhere,   nowhere,                  mma_leads),
    mma("mma.s4",          s4,   integer, "IMMA", ampere | ada, hopper | blackwell,       nowhere),
    mma("mma.e4m3",        e4m3, single,  "QMMA", ada | sm120,  big_tensor_cores,         ada),
    mma("mma.e4m3.acc16",  e4m3, half,    "QMMA", ada | sm120,  big_tensor_cores,         ada | sm120),
    small_f64,
    mma("mma.f64.m16", f64, DType::f64,   "DMMA", hopper,       blackwell,                hopper),
    of_kind("mma.fp4",   e2m1_in_a_byte, "f8f6f4",   ProbeScaling::none, "QMMA",    nowhere),
    of_kind("mma.fp6",   e3m2,           "f8f6f4",   ProbeScaling::none, "QMMA",    nowhere),
    of_kind("mma.mxfp8", e4m3,           "mxf8f6f4", ProbeScaling::mx,   "QMMA.SF", sm120),
    of_kind("mma.nvfp4", e2m1,           "mxf4nvf4", ProbeScaling::nv,   "OMMA.SF", nowhere),
  };
  // clang-format on
}

Probe sparse_form(Probe probe) {
  probe.name += ".sparse";
  probe.sparse = true;
  probe.fastest_on = nowhere;
  if (probe.element.name == "e4m3" && probe.accumulate == DType::f16) {
    probe.kind = "f8f6f4";  // the only spelling that has it
    probe.native_on = sm120;
    probe.emulated_on = nowhere;
  }
  return probe;
}

std::vector<Probe> make_probes() {
  std::vector<Probe> probes;
  for (const Probe& dense : dense_probes()) {
    probes.push_back(dense);
    if (dense.accumulate != DType::f64) probes.push_back(sparse_form(dense));
  }
  Probe control = *std::ranges::find(probes, "mma.bf16", &Probe::name);
  control.name = "control";
  control.is_control = true;
  control.fastest_on = nowhere;
  probes.push_back(control);
  return probes;
}

unsigned generation_of(int capability) {
  if (capability < 89) return ampere;
  if (capability == 89) return ada;
  if (capability == 90) return hopper;
  return capability < 120 ? data_centre_blackwell : geforce_blackwell;
}

bool is_emulated(const Probe& probe, const Arch& arch) {
  return (probe.emulated_on & generation_of(arch.capability)) != 0;
}

std::string ptx_of(const Probe& probe) {
  const std::string_view in = probe.element.name;
  const std::string_view sum = probe.accumulate == DType::int32 ? "s32" : name_of(probe.accumulate);
  const std::string shape = formatted("m{}n{}k{}", probe.rows * (probe.warpgroup ? 4 : 1),
                                      columns_of(probe), depth_of(probe));
  if (probe.warpgroup) {
    return formatted("wgmma.mma_async{0}.sync.aligned.{1}.{2}.{3}.{3}", probe.sparse ? ".sp" : "",
                     shape, sum, in);
  }
  constexpr auto scale_vectors =
      name_list("", ".block_scale.scale_vec::1X", ".block_scale.scale_vec::4X");
  constexpr auto scale_types = name_list("", ".ue8m0", ".ue4m3");
  const auto scaling = static_cast<std::size_t>(probe.scaling);
  return formatted("mma{0}.sync.aligned.{1}.row.col{2}{3}{4}.{5}.{6}.{6}.{5}{7}",
                   probe.sparse ? ".sp::ordered_metadata" : "", shape,
                   probe.kind.empty() ? "" : ".kind::", probe.kind, scale_vectors.at(scaling), sum,
                   in, scale_types.at(scaling));
}

std::optional<std::string> why_unsupported(const Probe& probe, const Arch& arch) {
  const unsigned offered_on = probe.native_on | probe.emulated_on;
  const bool offered = (offered_on & generation_of(arch.capability)) != 0;
  if (probe.warpgroup) {
    if (offered && arch.suffix == "a") return std::nullopt;
    return "needs sm_90a";
  }
  if (offered_on == sm120) {
    const bool needs_a = probe.sparse && probe.scaling == ProbeScaling::nv;
    if (offered && (arch.suffix == "a" || (arch.suffix == "f" && !needs_a))) return std::nullopt;
    return "needs sm_120a or sm_121a";
  }
  if (offered) return std::nullopt;
  return (offered_on & ada) != 0 ? "needs sm_89 or newer" : "needs sm_90 or newer";
}

}  // namespace

Arch parse_arch(std::string_view text) {
  constexpr auto all =
      name_list("sm_80", "sm_86", "sm_87", "sm_88", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a",
                "sm_100f", "sm_103", "sm_103a", "sm_103f", "sm_110", "sm_110a", "sm_110f", "sm_120",
                "sm_120a", "sm_120f", "sm_121", "sm_121a", "sm_121f");
  std::string name = lowercase(trimmed(text));
  if (!name.starts_with("sm_")) name = "sm_" + name.substr(name.starts_with("sm") ? 2 : 0);
  if (std::ranges::count(all, name) == 0)
    throw InputError("expected a target from sm_80 on, such as sm_90a for an H100 (valid: " +
                     joined(all, ", ") + ")");
  std::size_t digits = 0;
  const int capability = std::stoi(name.substr(3), &digits);
  return {capability, name.substr(3 + digits)};
}

std::string to_string(const Arch& arch) {
  return formatted("sm_{}{}", arch.capability, arch.suffix);
}

Arch arch_of(int capability) { return {capability, capability >= 90 ? "a" : ""}; }

std::span<const Probe> all_probes() {
  static const std::vector<Probe> probes = make_probes();
  return probes;
}

const Probe& find_probe(std::string_view name) {
  const auto found = std::ranges::find(all_probes(), lowercase(name), &Probe::name);
  if (found != all_probes().end()) return *found;
  std::vector<std::string_view> known;
  for (const Probe& each : all_probes()) known.emplace_back(each.name);
  const std::optional<std::string_view> guess = nearest(name, known);
  throw InputError(formatted("unknown probe {}{} perclock peak --list names the instructions",
                             in_quotes(name),
                             guess ? formatted("; did you mean {}?", *guess) : ";"));
}

int columns_of(const Probe& probe) { return probe.warpgroup ? 256 : 8; }

int depth_of(const Probe& probe) {
  if (probe.accumulate == DType::f64) return probe.rows / 2;
  return (probe.sparse ? 512 : 256) / probe.element.slot_bits;
}

int per_trip(const Probe& probe, const Arch& arch) {
  if (probe.is_control) return 2048;
  if (probe.warpgroup) return 8;
  if (!is_emulated(probe, arch)) return 32;
  return probe.sparse ? 8 : 16;  // more emulations would spill registers
}

// One chain of the widest wgmma takes half of a thread's registers, so its chains are warpgroups.
std::vector<int> warp_counts(const Probe& probe) {
  return probe.warpgroup ? std::vector{4, 8, 12} : std::vector{1, 2, 4, 8, 16};
}

std::vector<int> chain_counts(const Probe& probe) {
  if (probe.is_control) return {2};
  return probe.warpgroup ? std::vector{1} : std::vector{1, 2, 4, 8};
}

ProbeResult describe_probe(const Probe& probe, const Arch& arch) {
  ProbeResult result{.name = probe.name,
                     .ptx = ptx_of(probe),
                     .reason = why_unsupported(probe, arch),
                     .sparse = probe.sparse,
                     .is_control = probe.is_control};
  if (result.reason) return result;
  result.status = ProbeStatus::native;
  result.opcode = probe.opcode;
  result.expected_per_trip = per_trip(probe, arch);
  result.flop_per_warp = 2.0 * probe.rows * columns_of(probe) * depth_of(probe);
  if (is_emulated(probe, arch)) {
    // By two instructions of the type that is twice as wide, or for f64 by four smaller ones.
    const bool is_f64 = probe.accumulate == DType::f64;
    result.status = ProbeStatus::emulated;
    if (!is_f64) result.opcode = probe.element.exponent_bits > 0 ? "HMMA" : "IMMA";
    result.expected_per_trip = (is_f64 ? 4 : 2) * per_trip(probe, arch);
  }
  if ((probe.fastest_on & generation_of(arch.capability)) != 0)
    result.fastest_for = Arithmetic{probe.element.storage, probe.accumulate};
  return result;
}

}  // namespace perclock::internal
