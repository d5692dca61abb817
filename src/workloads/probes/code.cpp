#include "workloads/probes/code.hpp"

#include "runtime/cuda_error.hpp"
#include "runtime/cuda_handles.hpp"
#include "runtime/nvrtc.hpp"
#include "workloads/probes/source.hpp"

namespace perclock::internal {

std::string compile_probe(const Probe& probe, const Arch& arch) {
  return compile_to_cubin(probe_source(probe, arch), to_string(arch));
}

Arch current_arch() { return arch_of(compute_capability()); }

LoadedCode load_code(const std::string& cubin) {
  cudaLibrary_t library = nullptr;
  check_cuda(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "loading a probe");
  return {library, Destroyer<cudaLibraryUnload>()};
}

}  // namespace perclock::internal
