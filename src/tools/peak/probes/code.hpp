#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>

#include "tools/peak/probes/table.hpp"

namespace perclock::internal {

// These need no GPU. They open NVRTC on first use, and throw DeviceError.

/// Such as "13.0".
std::string nvrtc_version();

/// The cubin of CUDA source that includes nothing, for a target such as "sm_90a".
std::string compile_to_cubin(const std::string& source, const std::string& arch);

/// Needs no GPU. Throws DeviceError if NVRTC is missing, or rejects the probe.
std::string compile_probe(const Probe& probe, const Arch& arch);

/// The target of the current GPU.
Arch current_arch();

using LoadedCode = std::shared_ptr<std::remove_pointer_t<cudaLibrary_t>>;
LoadedCode load_code(const std::string& cubin);

}  // namespace perclock::internal
