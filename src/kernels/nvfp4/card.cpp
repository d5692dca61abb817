#include "kernels/nvfp4/card.hpp"

#include "core/format.hpp"
#include "kernels/linear/arguments.hpp"
#include "kernels/nvfp4/block_scaled.hpp"
#include "runtime/cuda_handles.hpp"
#include "runtime/rehearsal.hpp"

namespace perclock::internal {
namespace {

void add_library(Card& card, bool has_fp4_cores) {
  try {
    card.library = shared_cublas_handle();
  } catch (const DeviceError& error) {
    card.absences[Variant::expand] = card.absences[Variant::cublaslt] = error.what();
    return;
  }
  if (!has_fp4_cores) return;
  card.natives[Variant::cublaslt] = [library = card.library](const NativeProduct& product,
                                                             Stream stream) {
    launch_block_scaled(library.get(), product, stream);
  };
}

void add_sm120_kernels(Card& card) {
#ifdef PERCLOCK_SM120
  card.natives[Variant::sm120_pingpong] = launch_sm120_pingpong;
  card.natives[Variant::sm120_cooperative] = launch_sm120_cooperative;
  card.natives[Variant::sm120_wide] = launch_sm120_wide;
#else
  for (const Variant variant :
       {Variant::sm120_pingpong, Variant::sm120_cooperative, Variant::sm120_wide})
    card.absences[variant] = "this perclock was built without PERCLOCK_SM120";
#endif
}

}  // namespace

Card survey_card() {
  require_sm80("nvfp4.linear");
  const GpuLimits limits = limits_of(current_device());
  const int major = limits.compute_capability / 10;
  Card card{.device = current_device(),
            .arch = formatted("sm_{}", limits.compute_capability),
            .sms = limits.sms};
  if (major == 9) card.wgmma = load_wgmma_kernels();
  add_library(card, major >= 10);
  if (major == 12) add_sm120_kernels(card);

  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    const auto needs = [&](const char* what) {
      card.absences.emplace(variant, formatted("it needs {}, and this GPU is {}", what, card.arch));
    };
    if (is_wgmma(variant) && major != 9) needs("sm_90");
    if (is_native(variant) && !card.natives.contains(variant))
      needs(variant == Variant::cublaslt ? "sm_100 or newer" : "sm_120 or sm_121");
  }
  return card;
}

}  // namespace perclock::internal
