#include "cli/execute.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "cli/console.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "io/output_file.hpp"
#include "io/result_file.hpp"
#include "io/terminal.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

Result run_with_progress(const Request& request) {
  ProgressLine progress;
  return run_job(request, {.on_progress = [&](const Recording& so_far) { progress.update(so_far); },
                           .stop_requested = stop_signal_caught});
}

bool print(std::FILE* stream, const std::string& text) {
  return std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0;
}

// Standard output for the JSON alone. Whatever the user's code prints goes to standard error.
std::FILE* reserve_stdout() {
  std::FILE* const reserved = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w");
  if (reserved == nullptr) throw DeviceError("cannot write to standard output");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return reserved;
}

// The path was writable before the run. If it no longer is, the result goes somewhere that is.
void save(const std::string& path, const std::string& json) {
  try {
    write_atomically(path, json);
  } catch (const std::system_error& error) {
    std::string message = formatted("cannot write \"{}\": {}", path, error.code().message());
    try {
      const std::filesystem::path rescue =
          std::filesystem::temp_directory_path() /
          formatted("perclock-{:08x}.json", std::random_device()());
      write_atomically(rescue, json);
      message += "; the result is in " + rescue.string();
    } catch (const std::system_error&) {
      message += ", nor anything in the temporary folder";
    }
    throw DeviceError(message);
  }
}

}  // namespace

ExitCode execute(const Invocation& invocation) {
  const bool json_on_stdout = invocation.json_path == "-";
  if (invocation.json_path && !json_on_stdout) check_writable(*invocation.json_path);
  std::FILE* const json_stream = json_on_stdout ? reserve_stdout() : nullptr;
  catch_stop_signals();
  std::signal(SIGPIPE, SIG_IGN);  // a reader that leaves early must not cost the result file

  const Result result = run_with_progress(invocation.request);

  std::FILE* const reader = json_on_stdout ? stderr : stdout;
  const bool shown = print(reader, render_for_terminal(result, terminal_width(reader)));
  const bool lost = !shown && errno != EPIPE && errno != EIO;  // not a reader or terminal that left
  if (json_on_stdout) {
    if (!print(json_stream, result_to_json(result)))
      throw DeviceError("cannot write to standard output");
  } else if (invocation.json_path) {
    save(*invocation.json_path, result_to_json(result));
  }

  if (lost) throw DeviceError("cannot write the report");

  const std::optional<Stop>& stop = result.recording.stop;
  if (stop && stop->cause == Stop::Cause::failed) {
    print(stderr, "error: " + printable(stop->message) + '\n');
  }
  return exit_code_of(result);
}

}  // namespace perclock::internal
