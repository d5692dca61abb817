#include "tools/peak/probes/memory_probes.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/format.hpp"
#include "bench/stats/order.hpp"
#include "bench/workloads/buffer.hpp"
#include "bench/workloads/recipe.hpp"
#include "tools/peak/probes/solo_block.hpp"

namespace perclock::internal {
namespace {

constexpr DeviceKind gpu = DeviceKind::cuda;
constexpr int warp_size = 32;
constexpr int launches = 7;

template <class T>
T* as(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.data(0));
}

template <class Launch>
auto median_of(Launch launch) {
  std::vector<decltype(launch())> results(launches);
  std::ranges::generate(results, launch);
  std::ranges::sort(results);
  return results[launches / 2];
}

MemoryProbe probe_stream(const char* name, const DeviceInfo& device, std::uint64_t about_bytes,
                         int passes) {
  constexpr std::uint32_t factor = 0x9E3779B1;
  // Two blocks fill an SM that can hold them, and every block gets equally many tiles.
  const int per_sm =
      device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor) / (warp_size * memory_probe_warps);
  const int blocks = per_sm * *device.sm_count;
  const std::size_t tiles =
      std::max<std::size_t>(1, about_bytes / stream_tile_bytes / blocks) * blocks;
  const std::size_t warps = std::size_t{memory_probe_warps} * blocks;
  MemoryProbe probe{.name = name, .bytes = tiles * stream_tile_bytes};
  const std::size_t words = probe.bytes / sizeof(std::uint32_t);
  require_memory(gpu, static_cast<double>(probe.bytes));
  const Buffer data(gpu, probe.bytes, 1);
  const Buffer cycles(gpu, warps * sizeof(ClockSpan), 1);
  const Buffer nanoseconds(gpu, warps * sizeof(ClockSpan), 1);
  Buffer sum(gpu, sizeof(std::uint32_t), 1);
  launch_pattern(as<std::uint32_t>(data), words, factor);

  const auto [seconds, clock_hz] = median_of([&] {
    sum.poison();
    launch_stream(blocks, as<std::uint32_t>(data), tiles, passes,
                  {as<ClockSpan>(cycles), as<ClockSpan>(nanoseconds), as<std::uint32_t>(sum)});
    const auto times = nanoseconds.read_as<ClockSpan>(0, 0, warps);
    const auto elapsed_ns = std::ranges::max(times, {}, &ClockSpan::end).end -
                            std::ranges::min(times, {}, &ClockSpan::start).start;
    return std::pair(1e-9 * static_cast<double>(elapsed_ns),
                     1e9 * mean_block_span(cycles, blocks, memory_probe_warps) /
                         mean_block_span(nanoseconds, blocks, memory_probe_warps));
  });
  const std::uint32_t poison = ~0U;
  const std::uint32_t expected =
      poison + static_cast<std::uint32_t>(words / 2 * (words - 1) * passes) * factor;
  probe.check =
      check_equal("the sum of the words", sum.read_as<std::uint32_t>(0, 0, 1)[0], expected);
  probe.bytes_per_s = static_cast<double>(probe.bytes) * passes / seconds;
  probe.bytes_per_clk_sm = *probe.bytes_per_s / clock_hz / *device.sm_count;
  probe.lookups_per_clk_sm = probe.latency_cycles = Unknown{"it is a stream of reads"};
  return probe;
}

// A permutation, so that two threads never meet. Without conflicts, each stays in its own bank.
std::vector<std::uint32_t> make_table(bool conflict_free, std::uint64_t seed) {
  const std::size_t lane_stride = conflict_free ? warp_size : 1;
  std::mt19937_64 random(seed);
  std::vector<std::uint32_t> rows(gather_entries / lane_stride);
  std::iota(rows.begin(), rows.end(), 0);
  portable_shuffle(rows, random);
  std::vector<std::uint32_t> table(gather_entries);
  for (std::size_t i = 0; i < table.size(); ++i)
    table[i] =
        static_cast<std::uint32_t>(4 * (rows[i / lane_stride] * lane_stride + i % lane_stride));
  return table;
}

MemoryProbe probe_gather(const char* name, int sms, const std::vector<std::uint32_t>& table) {
  constexpr int steps = 4096;
  MemoryProbe probe{.name = name, .bytes = table.size() * sizeof(std::uint32_t)};
  const Buffer entries(gpu, probe.bytes, 1);
  const Buffer cycles(gpu, sizeof(ClockSpan) * memory_probe_warps * sms, 1);
  Buffer ends(gpu, sizeof(std::uint32_t) * gather_chains * warp_size, 1);
  move_bytes(gpu, entries.data(0), table.data(), probe.bytes);

  const auto cycles_a_step = [&](bool lone_chain) {
    const int warps = lone_chain ? 1 : memory_probe_warps;
    ends.poison();
    const double total = median_of([&] {
      launch_gather(sms, solo_shared_bytes(), lone_chain, as<std::uint32_t>(entries), steps,
                    as<ClockSpan>(cycles), as<std::uint32_t>(ends));
      return mean_block_span(cycles, sms, warps);
    });
    const auto found = ends.read_as<std::uint32_t>(
        0, 0, std::size_t{warp_size} * (lone_chain ? 1 : gather_chains));
    for (std::size_t i = 0; i < found.size(); ++i) {
      std::size_t place = 4 * (i % warp_size + i / warp_size * warp_size * warps);
      for (int step = 0; step < steps; ++step) place = table[place / 4];
      probe.check += check_equal(formatted("the end of chain {}", i), found[i], place);
    }
    return total / steps;
  };
  probe.latency_cycles = cycles_a_step(true);
  probe.lookups_per_clk_sm = warp_size * memory_probe_warps * gather_chains / cycles_a_step(false);
  probe.bytes_per_clk_sm = *probe.lookups_per_clk_sm * sizeof(std::uint32_t);
  probe.bytes_per_s = Unknown{"shared memory runs at the SM's clock"};
  return probe;
}

}  // namespace

std::vector<MemoryProbe> probe_memory(const DeviceInfo& device, std::uint64_t seed) {
  // Some cards keep a copy of each line in both halves of their L2.
  std::vector probes{
      probe_stream("dram", device, std::min(device.cache_bytes * 64, device.memory_bytes / 4), 2),
      probe_stream("l2", device, device.cache_bytes / 3, 400),
      probe_gather("shared.conflict_free", *device.sm_count, make_table(true, seed)),
      probe_gather("shared.random", *device.sm_count, make_table(false, seed))};
  for (MemoryProbe& each : probes) {
    if (each.check.wrong == 0) continue;
    each.bytes_per_s = each.bytes_per_clk_sm = each.lookups_per_clk_sm = each.latency_cycles =
        Unknown{"its output is wrong: " + each.check.first_wrong.value_or("")};
  }
  return probes;
}

}  // namespace perclock::internal
