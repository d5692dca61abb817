#include "tools/peak/probes/mma.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/units.hpp"
#include "formats/scalar.hpp"
#include "tools/peak/probes/code.hpp"
#include "tools/peak/probes/reference.hpp"
#include "tools/peak/probes/solo_block.hpp"
#include "tools/peak/probes/source.hpp"

namespace perclock::internal {
namespace {

// The output holds each warp's span, then the sums of the checked trip, then those of the others.
std::size_t span_bytes(const ProbeLaunch& shape) {
  return sizeof(ClockSpan) * shape.sms * shape.warps;
}

BufferNeeds needs_of(const Probe& probe, const ProbeLaunch& shape) {
  const DType storage = probe.element.storage;
  return {{{"a", shape.a, storage, a_bytes_of(probe) / bytes_of(storage)},
           {"b", shape.b, storage, b_bytes_of(probe) / bytes_of(storage)}},
          span_bytes(shape) + 2 * chain_bytes_of(probe) * shape.chains};
}

int parse_choice(std::string_view text, const std::vector<int>& choices) {
  const auto count = static_cast<int>(parse_count(text, 1, 1024));
  if (std::ranges::count(choices, count) > 0) return count;
  std::vector<std::string> names;
  for (const int each : choices) names.push_back(std::to_string(each));
  throw InputError("this instruction takes " + listed(names, "or"));
}

std::unique_ptr<Workload> build(const Probe& probe, ProbeLaunch shape, BufferPool& pool,
                                Description description) {
  const Arch arch = current_arch();
  const ProbeResult described = describe_probe(probe, arch);
  if (described.reason)
    throw InputError(formatted("it {}, and this GPU is {}", *described.reason, to_string(arch)));
  shape.sms = device_attribute(cudaDevAttrMultiProcessorCount);
  description.flops = described.flop_per_warp.value_or(0) * per_trip(probe, arch) *
                      (shape.trips + 1.0) * shape.warps * shape.sms;
  const bool has_own_storage = probe.element.storage != DType::int8 || probe.element.name == "s8";
  if (!probe.sparse && has_own_storage)
    description.arithmetic = Arithmetic{probe.element.storage, probe.accumulate};
  description.configuration = {{"ptx", described.ptx},
                               {"status", std::string(name_of(described.status))}};
  pool.software()["nvrtc"] = nvrtc_version();
  return std::make_unique<ProbeWorkload>(pool, probe, load_code(compile_probe(probe, arch)), shape,
                                         std::move(description));
}

}  // namespace

ProbeWorkload::ProbeWorkload(BufferPool& pool, const Probe& probe, LoadedCode code,
                             const ProbeLaunch& shape, Description description)
    : BufferedWorkload(pool, needs_of(probe, shape), std::move(description)),
      probe_(probe),
      code_(std::move(code)),
      shape_(shape),
      per_trip_(per_trip(probe, current_arch())),
      shared_bytes_(solo_shared_bytes()) {
  check_cuda(cudaLibraryGetKernel(&kernel_, code_.get(), kernel_name(shape.chains).c_str()),
             "finding a probe's kernel");
  check_cuda(cudaKernelSetAttributeForDevice(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             shared_bytes_, current_device()),
             "giving a probe its shared memory");
}

void ProbeWorkload::launch(Stream stream, int copy) {
  std::byte* a = input(0).data(copy);
  std::byte* b = input(1).data(copy);
  std::byte* spans = output().data(copy);
  std::byte* sums = spans + span_bytes(shape_);
  unsigned zero = 0;
  std::array<void*, 6> arguments{
      static_cast<void*>(&a),     static_cast<void*>(&b), static_cast<void*>(&sums),
      static_cast<void*>(&spans), &shape_.trips,          &zero};
  check_cuda(cudaLaunchKernel(kernel_, shape_.sms, 32 * shape_.warps, arguments.data(),
                              shared_bytes_, stream),
             "launching a probe");
}

Check ProbeWorkload::check_outputs(int copy) const {
  return check_sums(probe_,
                    {input(0).read_as<std::byte>(copy, 0, a_bytes_of(probe_)),
                     input(1).read_as<std::byte>(copy, 0, b_bytes_of(probe_)),
                     output().read_as<std::byte>(copy, span_bytes(shape_),
                                                 chain_bytes_of(probe_) * shape_.chains)},
                    per_trip_ / shape_.chains);
}

double ProbeWorkload::cycles() const { return mean_block_span(output(), shape_.sms, shape_.warps); }

Recipe mma_recipe(const Spec& spec, const RecipeTarget& target) {
  spec.allow_only({"op", "warps", "chains", "trips", "operands", "a", "b"});
  if (target.kind != DeviceKind::cuda) throw InputError("mma needs a GPU");
  const Probe* const probe = spec.get("op", "mma.bf16", [](std::string_view text) {
    const Probe& found = find_probe(text);
    if (found.is_control) throw InputError("the control's FLOPs are false; only peak runs it");
    return &found;
  });
  const auto generator = [&](std::string_view text) {
    return parse_generator(text, probe->element.storage);
  };
  const std::string both = to_string(spec.get("operands", "normal", generator));
  const ProbeLaunch shape{
      .warps =
          spec.get("warps", "8",
                   [&](std::string_view text) { return parse_choice(text, warp_counts(*probe)); }),
      .chains =
          spec.get("chains", probe->warpgroup ? "1" : "4",
                   [&](std::string_view text) { return parse_choice(text, chain_counts(*probe)); }),
      .trips = static_cast<int>(spec.get(
          "trips", "1000", [](std::string_view text) { return parse_count(text, 1, 1'000'000); })),
      .a = spec.get("a", both, generator),
      .b = spec.get("b", both, generator)};
  std::vector<std::string> terms{"mma", "op=" + probe->name, formatted("warps={}", shape.warps),
                                 formatted("chains={}", shape.chains),
                                 formatted("trips={}", shape.trips)};
  std::ranges::move(operand_terms(shape.a, shape.b), std::back_inserter(terms));
  return {.terms = terms, .build = [probe, shape](BufferPool& pool, Description description) {
            return build(*probe, shape, pool, std::move(description));
          }};
}

}  // namespace perclock::internal
