#include "bench/run/device_choice.hpp"

#include <string>

#include "base/cuda/context.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/peaks.hpp"
#include "bench/device/host/host_device.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

DeviceChoice parse_device(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  if (lower == "host") return {std::nullopt};
  if (lower == "cuda") return {current_gpu()};
  if (lower.starts_with("cuda:")) return {static_cast<int>(parse_count(lower.substr(5), 0, 9999))};
  const bool is_uuid = (lower.starts_with("gpu-") || lower.starts_with("mig-")) && lower.size() > 4;
  if (is_uuid) return {std::string(trimmed(text))};
  throw InputError("expected host, cuda:N, or a GPU- or MIG- UUID as nvidia-smi -L prints it");
}

RecipeTarget recipe_target(const DeviceChoice& choice) {
  RecipeTarget target = kind_of(choice);
  if (!choice.gpu) return target;
  target.gemm_size = [gpu = *choice.gpu, otherwise = target.gemm_size()] {
    try {
      return usual_gemm_size(describe_gpu(gpu_index(gpu)));
    } catch (const DeviceError&) {
      return otherwise;  // opening it will say so
    }
  };
  return target;
}

std::unique_ptr<Device> open_device(const DeviceChoice& choice, std::optional<Stream> stream) {
  if (choice.gpu) return open_cuda_device(*choice.gpu, stream);
  if (stream) throw InputError("a stream needs a GPU; the host has none");
  return open_host_device();
}

}  // namespace perclock::internal
