// A plug-in for either device: a chain of dependent multiply-adds on the first input word.
// It is built twice, with the same symbols and a different STEPS_PER_ROUND.

#include <cuda_runtime.h>
#include <perclock/plugin.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#ifndef STEPS_PER_ROUND
#define STEPS_PER_ROUND 100
#endif

// The compiler makes this static unique in the process. If two builds shared it, the second would
// take the first's steps, and fail its check.
inline int& steps_per_round() {
  static int steps = STEPS_PER_ROUND;
  return steps;
}

struct Chain {
  bool on_gpu = false;
  int rounds = 0;
  std::string fault;
  int launches = 0;
};

__host__ __device__ inline std::uint32_t chain(std::uint32_t x, std::uint32_t factor, int steps) {
  for (int step = 0; step < steps; ++step) x = x * factor + 1;
  return x;
}

__global__ void chain_kernel(const std::uint32_t* in, std::uint32_t* out, std::uint32_t factor,
                             int steps) {
  *out = chain(*in, factor, steps);
}

namespace {

const char* set_up(PerclockSetup* setup, void** state) {
  const char* const rounds = setup->option(setup, "rounds");
  const char* const fault = setup->option(setup, "fault");
  const Chain made{.on_gpu = setup->device == PERCLOCK_ON_CUDA,
                   .rounds = rounds != nullptr ? std::stoi(rounds) : 1000,
                   .fault = fault != nullptr ? fault : ""};
  if (made.rounds <= 0) return "rounds must be positive";
  setup->add_input(setup, "a", made.fault == "type" ? "f33" : "f32", 1U << 18U);
  setup->output_bytes = sizeof(std::uint32_t);
  setup->units = made.rounds * steps_per_round();
  *state = new Chain(made);
  return nullptr;
}

const char* launch(void* state, const PerclockBuffers* buffers, cudaStream_t stream) {
  Chain& self = *static_cast<Chain*>(state);
  if (++self.launches > 1 && self.fault == "skip") return nullptr;
  if (self.launches > 8 && self.fault == "launch") return "planted";
  if (self.launches > 8 && self.fault == "abort") std::abort();
  const auto* const in = static_cast<const std::uint32_t*>(buffers->inputs[0]);
  auto* const out =
      static_cast<std::uint32_t*>(self.fault == "address" ? nullptr : buffers->output);
  const int steps = self.rounds * steps_per_round();
  if (self.on_gpu) {
    chain_kernel<<<1, 1, 0, self.fault == "stream" ? nullptr : stream>>>(in, out, 3, steps);
  } else {
    *out = chain(*in, 3, steps);
  }
  return nullptr;
}

const char* check(void* state, const PerclockBuffers* buffers) {
  const Chain& self = *static_cast<const Chain*>(state);
  const auto word = [&](const void* address) {
    if (!self.on_gpu) return *static_cast<const std::uint32_t*>(address);
    std::uint32_t value = 0;
    cudaMemcpy(&value, address, sizeof(value), cudaMemcpyDeviceToHost);
    return value;
  };
  const std::uint32_t expected = chain(word(buffers->inputs[0]), 3, self.rounds * STEPS_PER_ROUND);
  return word(buffers->output) == expected ? nullptr : "the chain ends elsewhere";
}

void tear_down(void* state) { delete static_cast<Chain*>(state); }

}  // namespace

const PerclockPlugin perclock_plugin = {
    PERCLOCK_PLUGIN_VERSION, PERCLOCK_ON_CUDA | PERCLOCK_ON_HOST, set_up, launch, check, tear_down};
