#include <cuda/ptx>

#include "base/cuda/runtime.hpp"
#include "bench/device/cuda/kernels.hpp"

namespace perclock::internal {
namespace {

__device__ std::int64_t now_ns() {
  return static_cast<std::int64_t>(cuda::ptx::get_sreg_globaltimer());
}

__global__ void stamp_kernel(Stamp* stamps) {
  if (threadIdx.x != 0) return;
  const std::int64_t cycles = clock64();
  const std::int64_t time_ns = now_ns();
  Stamp& stamp = stamps[blockIdx.x];
  stamp.cycles = cycles;
  stamp.time_ns = time_ns;
  stamp.sm = cuda::ptx::get_sreg_smid();
}

__global__ void tick_kernel(Stamp* pairs, std::int64_t step_ns, std::int64_t mask) {
  if (threadIdx.x != 0) return;
  const auto wait_until = [&](std::int64_t after_ns) {
    std::int64_t time_ns = 0;
    do {
      time_ns = now_ns() & mask;
    } while (time_ns <= after_ns);
    return Stamp{clock64(), time_ns, cuda::ptx::get_sreg_smid()};
  };
  const Stamp first = wait_until(now_ns() & mask);
  const Stamp second = wait_until(first.time_ns + 2 * step_ns);
  pairs[2 * std::size_t{blockIdx.x}] = first;
  pairs[2 * std::size_t{blockIdx.x} + 1] = second;
}

__global__ void publish_kernel(Stamp* stamps, Stamp* mapped, int count) {
  for (int i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) {
    mapped[i] = stamps[i];
    stamps[i].gate_timed_out = 0;
  }
}

__global__ void blocking_kernel(const volatile std::uint64_t* opened, std::uint64_t ticket,
                                std::int64_t timeout_ns, Stamp* first_stamp) {
  const std::int64_t deadline_ns = now_ns() + timeout_ns;
  while (*opened < ticket) {
    if (now_ns() > deadline_ns) {
      first_stamp->gate_timed_out = 1;
      return;
    }
  }
}

constexpr unsigned flush_threads = 512;
constexpr unsigned whole_share = 1U << 16U;

__device__ std::size_t first_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ std::size_t grid_stride() { return std::size_t{gridDim.x} * blockDim.x; }

__global__ void flush_kernel(uint4* zeros, std::size_t count, unsigned dirty_share) {
  constexpr unsigned golden_step = 40503;  // spreads the written pieces evenly, at any share
  unsigned seen = 0;
  for (std::size_t i = first_index(); i < count; i += grid_stride()) {
    if (static_cast<unsigned>(i / flush_threads) * golden_step % whole_share < dirty_share) {
      zeros[i] = {};
    } else {
      const uint4 words = zeros[i];
      seen |= words.x | words.y | words.z | words.w;
    }
  }
  if (seen != 0) zeros->x = 0;  // never true, but it keeps the loads
}

__global__ void flush_persisting_kernel(uint4* zeros, std::size_t count) {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  unsigned seen = 0;
  for (std::size_t i = first_index(); i < count; i += grid_stride()) {
    uint4 words{};
    asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(zeros + i), "l"(policy));
    seen |= words.x | words.y | words.z | words.w;
  }
  if (seen != 0) zeros->x = 0;
}

__global__ void flush_demoting_kernel(const uint4* zeros, std::size_t count) {
  constexpr std::size_t per_line = 128 / sizeof(uint4);
  for (std::size_t i = first_index() * per_line; i < count; i += grid_stride() * per_line) {
    asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(zeros + i) : "memory");
  }
}

__global__ void timer_step_kernel(std::int64_t* step_ns) {
  std::int64_t smallest = INT64_MAX;
  std::int64_t last = now_ns();
  for (int steps = 0; steps < 64;) {
    const std::int64_t now = now_ns();
    if (now == last) continue;
    smallest = now - last < smallest ? now - last : smallest;
    last = now;
    ++steps;
  }
  *step_ns = smallest;
}

}  // namespace

void launch_stamp(cudaStream_t stream, Stamp* stamps, int count) {
  stamp_kernel<<<count, 32, 0, stream>>>(stamps);
  check_cuda(cudaGetLastError(), "launching a stamp");
}

void launch_ticks(cudaStream_t stream, Stamp* pairs, int blocks, std::int64_t step_ns,
                  std::int64_t mask) {
  tick_kernel<<<blocks, 32, 0, stream>>>(pairs, step_ns, mask);
  check_cuda(cudaGetLastError(), "waiting for the timer's step");
}

void launch_publish(cudaStream_t stream, Stamp* stamps, Stamp* mapped, int count) {
  publish_kernel<<<1, 512, 0, stream>>>(stamps, mapped, count);
  check_cuda(cudaGetLastError(), "publishing stamps");
}

void launch_blocking_kernel(cudaStream_t stream, const std::uint64_t* opened, std::uint64_t ticket,
                            double timeout_s, Stamp* first_stamp) {
  blocking_kernel<<<1, 1, 0, stream>>>(opened, ticket, static_cast<std::int64_t>(timeout_s * 1e9),
                                       first_stamp);
  check_cuda(cudaGetLastError(), "launching the blocking kernel");
}

void launch_flush(cudaStream_t stream, void* zeros, std::size_t bytes, double dirty_share,
                  int sm_count) {
  flush_kernel<<<sm_count * 4, flush_threads, 0, stream>>>(
      static_cast<uint4*>(zeros), bytes / sizeof(uint4),
      static_cast<unsigned>(dirty_share * whole_share));
  check_cuda(cudaGetLastError(), "launching a cache flush");
}

void launch_evict_persisting(cudaStream_t stream, void* zeros, std::size_t bytes, int sm_count) {
  auto* const words = static_cast<uint4*>(zeros);
  flush_persisting_kernel<<<sm_count * 4, flush_threads, 0, stream>>>(words, bytes / sizeof(uint4));
  flush_demoting_kernel<<<sm_count * 4, flush_threads, 0, stream>>>(words, bytes / sizeof(uint4));
  check_cuda(cudaGetLastError(), "launching a cache flush");
}

void launch_timer_step(cudaStream_t stream, std::int64_t* step_ns) {
  timer_step_kernel<<<1, 1, 0, stream>>>(step_ns);
  check_cuda(cudaGetLastError(), "measuring the timer's step");
}

}  // namespace perclock::internal
