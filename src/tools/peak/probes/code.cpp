#include "tools/peak/probes/code.hpp"

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <array>
#include <memory>

#include "base/cuda/runtime.hpp"
#include "base/cuda/shared_library.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "perclock/error.hpp"
#include "tools/peak/probes/source.hpp"

namespace perclock::internal {
namespace {

struct Nvrtc {
  SharedLibrary library{"libnvrtc.so." + std::to_string(CUDART_VERSION / 1000),
                        toolkit_library_folders(),
                        "set CUDA_HOME to a CUDA toolkit of that version, or install "
                        "nvidia-cuda-nvrtc from PyPI beside perclock"};

  // NOLINTBEGIN(readability-identifier-naming)
  PERCLOCK_LOAD(nvrtcCompileProgram);
  PERCLOCK_LOAD(nvrtcCreateProgram);
  PERCLOCK_LOAD(nvrtcDestroyProgram);
  PERCLOCK_LOAD(nvrtcGetCUBIN);
  PERCLOCK_LOAD(nvrtcGetCUBINSize);
  PERCLOCK_LOAD(nvrtcGetErrorString);
  PERCLOCK_LOAD(nvrtcGetProgramLog);
  PERCLOCK_LOAD(nvrtcGetProgramLogSize);
  PERCLOCK_LOAD(nvrtcVersion);
  // NOLINTEND(readability-identifier-naming)

  std::string version;

  Nvrtc() {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);  // fails only for a null pointer
    version = formatted("{}.{}", major, minor);
    // NVRTC opens this by its bare name, and the wheel of 13.0 has no run path to find it by.
    library.preload_beside("nvrtcVersion", "libnvrtc-builtins.so." + version);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc functions;
  return functions;
}

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    throw DeviceError(formatted("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(status)));
}

template <class Size, class Read>
std::string read_out(nvrtcProgram program, Size size_of, Read read) {
  std::size_t size = 0;
  check(size_of(program, &size));
  std::string text(size, '\0');
  check(read(program, text.data()));
  return text;
}

}  // namespace

std::string nvrtc_version() { return nvrtc().version; }

std::string compile_to_cubin(const std::string& source, const std::string& arch) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "probe.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const std::string target = "--gpu-architecture=" + arch;
  const std::array options{target.c_str(), "--std=c++20", "--disable-warnings"};
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    const std::string log = read_out(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    throw DeviceError(formatted("NVRTC cannot compile it for {}: {}", arch,
                                trimmed(split(log.substr(0, log.size() - 1), '\n').front())));
  }
  return read_out(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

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
