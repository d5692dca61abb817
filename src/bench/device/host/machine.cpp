#include "bench/device/host/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>

#include "base/text.hpp"

namespace perclock::internal {
namespace {

// The rest of the first line that starts with `key`.
std::optional<std::string> line_after(const std::filesystem::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

std::optional<std::uint64_t> number_after(const std::filesystem::path& file,
                                          std::string_view key = "") {
  const std::string text(trimmed(line_after(file, key).value_or("")));
  if (text.empty() || text.front() < '0' || text.front() > '9') return std::nullopt;
  return std::stoull(text);
}

}  // namespace

std::string cpu_name() {
  const std::string line = line_after("/proc/cpuinfo", "model name").value_or(": CPU");
  return std::string(trimmed(std::string_view(line).substr(line.find(':') + 1)));
}

std::uint64_t last_level_cache_bytes() {
  const std::filesystem::path caches = "/sys/devices/system/cpu/cpu0/cache";
  std::uint64_t largest_kib = 0;
  for (int i = 0; const auto kib = number_after(caches / ("index" + std::to_string(i)) / "size");
       ++i) {
    largest_kib = std::max(largest_kib, *kib);
  }
  if (largest_kib > 0) return largest_kib * 1024;
  // Some sandboxes hide sysfs; the C library asks the processor itself.
  return static_cast<std::uint64_t>(
      std::max({sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE), 0L}));
}

std::uint64_t total_memory_bytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

std::uint64_t available_memory_bytes() {
  const auto available_kib = number_after("/proc/meminfo", "MemAvailable:");
  std::uint64_t available = available_kib ? *available_kib * 1024 : total_memory_bytes();

  // A limit can be set on this process's control group or on any above it.
  std::filesystem::path group = line_after("/proc/self/cgroup", "0::/").value_or("");
  while (true) {
    const std::filesystem::path folder = "/sys/fs/cgroup" / group;
    if (const auto limit = number_after(folder / "memory.max")) {
      const std::uint64_t used = number_after(folder / "memory.stat", "anon ").value_or(0);
      available = std::min(available, *limit - std::min(*limit, used));
    }
    if (!group.has_relative_path()) return available;
    group = group.parent_path();
  }
}

}  // namespace perclock::internal
