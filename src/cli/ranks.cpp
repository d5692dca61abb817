#include "cli/ranks.hpp"

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/format.hpp"
#include "base/process.hpp"
#include "bench/run/launcher.hpp"
#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/common/worker.hpp"
#include "tools/fleet/files.hpp"

namespace perclock::internal {
namespace {

// The second of the ranks that would share a file says so.
void warn_if_shared(const std::string& path) {
  const std::optional<Rank> rank = this_rank();
  const auto has = [&](const char* field) { return path.find(field) != std::string::npos; };
  if (!rank || path == "-" || has("{rank}")) return;
  if ((has("{host}") ? rank->local_index : rank->index) == 1) {
    show(stderr, formatted("warning: {} has no {{rank}} in its name, so ranks may replace each "
                           "other's file\n",
                           printable(in_quotes(path))));
  }
}

void fill_in(std::string& path) {
  const std::string own = path_for(path, this_rank());
  if (this_rank() && own.find('{') != std::string::npos) {
    show(stderr, formatted("warning: in {}, only {{host}} and {{rank}} are filled in\n",
                           printable(in_quotes(path))));
  }
  if (own == path) return;
  path = own;
  // Ranks race to make it. If none can, the test of the path says why.
  std::error_code error;
  create_directories(std::filesystem::path(path).parent_path(), error);
}

}  // namespace

void name_outputs(Invocation& invocation) {
  for (auto& [format, path] : invocation.outputs) {
    warn_if_shared(path);
    fill_in(path);
  }
  if (invocation.progress_path) fill_in(*invocation.progress_path);
}

void take_local_gpu(Invocation& invocation) {
  const std::optional<Rank> rank = this_rank();
  if (!rank || invocation.device_given) return;
  // With no GPU, the command says so in its own way.
  if (const Known<int> gpus = count_gpus()) invocation.request.device = {local_gpu(*rank, *gpus)};
}

ExitCode execute_on_all_gpus(const Invocation& invocation) {
  if (invocation.action ||
      (invocation.request.job != Job::measure && invocation.request.job != Job::compare &&
       invocation.request.job != Job::audit))
    throw InputError("--device all goes with audit, measure and compare");
  for (const auto& [format, path] : invocation.outputs) {
    if (path.find("{rank}") == std::string::npos)
      throw InputError(formatted(
          "with --device all each GPU writes its own file, so {} needs {{rank}} in its name",
          in_quotes(path)));
  }
  if (std::getenv(rank_variable) != nullptr)
    throw InputError("--device all cannot run within --device all");
  const Known<int> gpus = count_gpus();
  if (!gpus) throw DeviceError("no usable GPU: " + gpus.reason());

  const ScratchFolder scratch;
  const auto given = invocation.outputs.find(Format::json);
  const std::string pattern =
      given != invocation.outputs.end() ? given->second : (scratch / "{rank}.json").string();
  const auto log_of = [](int gpu) { return formatted("{}.log", gpu); };
  catch_stop_signals();
  std::vector<pid_t> children;
  for (int gpu = 0; gpu < *gpus; ++gpu) {
    children.push_back(start_again({"--device", formatted("cuda:{}", gpu), "--json", pattern},
                                   rank_variable, rank_text(rank_for_gpu(gpu, *gpus)),
                                   scratch / log_of(gpu)));
  }
  const std::vector<int> statuses = wait_for(children);

  // A file of a child that failed may be an earlier run's.
  std::vector<std::filesystem::path> files;
  ExitCode worst = ExitCode::done;
  for (int gpu = 0; gpu < *gpus; ++gpu) {
    const ExitCode code = WIFEXITED(statuses[gpu])
                              ? static_cast<ExitCode>(WEXITSTATUS(statuses[gpu]))
                              : ExitCode::environment_failed;
    worst = std::max(worst, code);
    if (code == ExitCode::done || code == ExitCode::failed_check || code == ExitCode::interrupted) {
      files.emplace_back(path_for(pattern, rank_for_gpu(gpu, *gpus)));
    } else {
      const std::string log = scratch.read(log_of(gpu));
      show(stderr,
           formatted("cuda:{}: {}\n", gpu, log.empty() ? "its process was killed" : trimmed(log)));
    }
  }
  if (files.empty()) return worst;
  try {
    Fleet fleet = survey_files(files, "this machine");
    if (this_rank()) fleet.missing_ranks.clear();  // the others are on other machines
    const Listing listing = listing_of(fleet);
    show(stdout, text_for(stdout, {.listing = &listing}));
  } catch (const InputError& error) {
    if (worst == ExitCode::done) throw;
    show(stderr, formatted("error: {}\n", printable(error.what())));
  }
  return worst;
}

}  // namespace perclock::internal
