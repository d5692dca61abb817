#include "kernels/fp4/prepared.hpp"

#include "base/format.hpp"
#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/device_caps.hpp"

namespace perclock::internal {
namespace {

KernelChoice plan_kernel(const Decision& decision, const LinearProblem& problem,
                         const DeviceCaps& caps) {
  const Variant variant = decision.variant;
  if (variant == Variant::mma) return {decision, plan_mma(problem, caps.sms)};
  const WgmmaProblem shape{problem.m, problem.n, problem.k, problem.has_workspace};
  if (variant == Variant::wgmma) return {decision, plan_wgmma(shape, caps.wgmma.at(problem.kind))};
  if (!is_wgmma(variant)) return {decision};
  const int panels = static_cast<int>(variant) - static_cast<int>(Variant::wgmma);
  return {decision, plan_wgmma(shape, caps.wgmma.at(problem.kind), panels)};
}

}  // namespace

PreparedWeights::PreparedWeights(std::shared_ptr<const DeviceCaps> caps, const Fp4Matrix& weights,
                                 std::vector<TuningTable> tables, Stream stream,
                                 const nvfp4::PrepareOptions& options)
    : caps_(std::move(caps)), tables_(std::move(tables)), keeps_native_(options.native) {
  image_ = packed::pack_image(weights, options.native ? caps_.get() : nullptr, stream,
                              [&](const packed::Layout& layout) {
                                memory_ = allocate_on_device(layout.bytes());
                                return static_cast<std::byte*>(memory_.get());
                              });
}

PreparedWeights::PreparedWeights(std::shared_ptr<const DeviceCaps> caps, const packed::Image& image,
                                 std::vector<TuningTable> tables)
    : caps_(std::move(caps)),
      tables_(std::move(tables)),
      keeps_native_(image.layout.has_native),
      image_(image) {}

KernelChoice PreparedWeights::choose_kernel(const LinearProblem& problem,
                                            std::optional<Variant> forced) const {
  if (const auto reason =
          forced ? why_unsupported(*forced, problem, caps_->unavailable) : std::nullopt)
    throw InputError(formatted("variant={}: {}", name_of(*forced), *reason));

  constexpr std::size_t max_choices = 256;
  const std::scoped_lock lock(mutex_);
  if (const auto known = choices_.find({problem, forced}); known != choices_.end())
    return known->second;
  if (choices_.size() == max_choices) choices_.clear();
  const Decision decision = forced ? Decision{*forced, "it was asked for"}
                                   : dispatch(problem, caps_->arch, caps_->unavailable, tables_);
  return choices_[{problem, forced}] = plan_kernel(decision, problem, *caps_);
}

void check_preparable(const Fp4Matrix& weights, Stream stream) {
  check_weights(shape_of(weights));
  require_gpu("prepare");
  check_memory("weights", weights, {current_device()});
  if (is_capturing(stream))
    throw InputError("prepare waits for the GPU, so a graph cannot capture it; call it before");
}

std::shared_ptr<const PreparedWeights> prepare_weights(const Fp4Matrix& weights, Stream stream,
                                                       const nvfp4::PrepareOptions& options) {
  std::vector<TuningTable> tables = tuning_tables();
  check_preparable(weights, stream);
  return std::make_shared<const PreparedWeights>(current_device_caps(options.native), weights,
                                                 std::move(tables), stream, options);
}

std::shared_ptr<const PreparedWeights> prepare_weights_from_host(
    const Fp4Matrix& weights, const nvfp4::PrepareOptions& options) {
  check_weights(shape_of(weights));
  require_gpu("prepare");
  std::vector<DeviceMemory> copies;
  const auto upload = [&]<class T>(T*& array, std::size_t count) {
    array = static_cast<T*>(copies.emplace_back(copy_to_device(array, count * sizeof(T))).get());
  };
  Fp4Matrix there = weights;
  if (auto* const mx = std::get_if<mxfp4::Quantized>(&there)) {
    upload(mx->codes, mx->rows * mx->columns / 2);
    upload(mx->scales, mxfp4_grid(mx->rows, mx->columns).bytes());
  } else {
    auto& nv = std::get<nvfp4::Quantized>(there);
    upload(nv.codes, nv.rows * nv.columns / 2);
    upload(nv.scales, nvfp4_grid(nv.rows, nv.columns, nv.scale_layout).bytes());
    upload(nv.global_scale, nv.global_scale_per_row ? nv.rows : 1);
  }
  return prepare_weights(there, nullptr, options);
}

}  // namespace perclock::internal
