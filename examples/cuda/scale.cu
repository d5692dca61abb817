// A plug-in: out = 2 × a.
//
//   perclock compare so,path=scale.so,threads=64 so,path=scale.so,threads=256

#include <cuda_runtime.h>
#include <perclock/plugin.h>

#include <cstdlib>
#include <vector>

namespace {

constexpr unsigned count = 1U << 24U;

__global__ void scale(const float* a, float* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = 2 * a[i];
}

const char* set_up(PerclockSetup* setup, void** state) {
  const char* const given = setup->option(setup, "threads");
  const long threads = given != nullptr ? std::strtol(given, nullptr, 10) : 256;
  if (threads < 1 || threads > 1024) return "threads must be from 1 to 1024";
  setup->add_input(setup, "a", "f32", count);
  setup->output_bytes = count * sizeof(float);
  *state = new int(static_cast<int>(threads));
  return nullptr;
}

const char* launch(void* state, const PerclockBuffers* buffers, cudaStream_t stream) {
  const int threads = *static_cast<int*>(state);
  scale<<<(count + threads - 1) / threads, threads, 0, stream>>>(
      static_cast<const float*>(buffers->inputs[0]), static_cast<float*>(buffers->output));
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char* check(void* /*state*/, const PerclockBuffers* buffers) {
  std::vector<float> a(count);
  std::vector<float> out(count);
  if (cudaMemcpy(a.data(), buffers->inputs[0], count * sizeof(float), cudaMemcpyDefault) != 0 ||
      cudaMemcpy(out.data(), buffers->output, count * sizeof(float), cudaMemcpyDefault) != 0) {
    return "the buffers cannot be read";
  }
  for (unsigned i = 0; i < count; ++i) {
    if (out[i] != 2 * a[i]) return "an element is not twice its input";
  }
  return nullptr;
}

void tear_down(void* state) { delete static_cast<int*>(state); }

}  // namespace

const PerclockPlugin perclock_plugin = {
    PERCLOCK_PLUGIN_VERSION, PERCLOCK_ON_CUDA, set_up, launch, check, tear_down};
