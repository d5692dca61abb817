#include "bench/run/launcher.hpp"

#include <sys/utsname.h>

#include <array>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

struct Launcher {
  const char* name;
  std::array<const char*, 3> variables;  // the rank, the local rank, and their count
};

// One may run inside another, and these are from the inside out. A Slurm batch script is no step,
// and so no rank.
constexpr std::array<Launcher, 4> launchers{{
    {"torchrun", {"RANK", "LOCAL_RANK", "WORLD_SIZE"}},
    {"mpirun", {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"}},
    {"mpirun", {"PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"}},
    {"srun", {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"}},
}};

std::string_view value_of(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<Rank> parsed(std::string_view launcher,
                           const std::array<std::string_view, 3>& texts) {
  const auto number = [&](std::size_t i) {
    return static_cast<int>(parse_count(texts.at(i), 0, 10'000'000));
  };
  try {
    const Rank rank{std::string(launcher), number(0), number(1), number(2)};
    return rank.index < rank.count ? std::optional(rank) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void replace_all(std::string& text, std::string_view mark, const std::string& value) {
  for (auto at = text.find(mark); at != std::string::npos; at = text.find(mark, at + value.size()))
    text.replace(at, mark.size(), value);
}

}  // namespace

std::optional<Rank> this_rank() {
  if (const auto own = split(value_of(rank_variable), ','); own.size() == 4)
    return parsed(own[0], {own[1], own[2], own[3]});
  for (const auto& [name, variables] : launchers) {
    if (auto rank =
            parsed(name, {value_of(variables[0]), value_of(variables[1]), value_of(variables[2])}))
      return rank;
  }
  return std::nullopt;
}

std::string rank_text(const Rank& rank) {
  return formatted("{},{},{},{}", rank.launcher, rank.index, rank.local_index, rank.count);
}

Rank rank_for_gpu(int gpu, int gpus) {
  const Rank outer = this_rank().value_or(Rank{.launcher = std::string(all_devices_launcher)});
  return {outer.launcher, outer.index * gpus + gpu, gpu, outer.count * gpus};
}

int local_gpu(const Rank& rank, int gpus) {
  if (gpus <= 1) return 0;  // the launcher has given each rank its own
  if (rank.local_index < gpus) return rank.local_index;
  throw DeviceError(
      formatted("rank {} is number {} on its machine, which has {} GPUs; start fewer ranks there, "
                "or pass --device",
                rank.index, rank.local_index + 1, gpus));
}

std::string path_for(const std::string& pattern, const std::optional<Rank>& rank) {
  utsname system{};
  uname(&system);
  std::string path = pattern;
  replace_all(path, "{rank}", std::to_string(rank ? rank->index : 0));
  replace_all(path, "{host}", system.nodename);
  return path;
}

}  // namespace perclock::internal
