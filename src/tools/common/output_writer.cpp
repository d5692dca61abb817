#include "tools/common/output_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <functional>
#include <new>
#include <random>
#include <set>
#include <system_error>
#include <vector>

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/report/terminal.hpp"
#include "bench/run/study_runner.hpp"
#include "tools/common/console.hpp"

namespace perclock::internal {
namespace {

bool print(std::FILE* stream, const std::string& text) {
  return std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0;
}

std::filesystem::path place_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = weakly_canonical(std::filesystem::absolute(path), error);
  return error ? std::filesystem::path(path) : real;
}

}  // namespace

OutputWriter::OutputWriter(std::map<Format, std::string> outputs,
                           const std::vector<std::string>& inputs)
    : outputs_(std::move(outputs)) {
  std::set<std::filesystem::path> taken;
  for (const auto& [format, path] : outputs_) {
    if (path != "-") check_writable(path);
    if (std::ranges::count(inputs, place_of(path), place_of) > 0) {
      throw InputError(in_quotes(path) + " is a file that this command reads; write to another");
    }
    if (!taken.insert(place_of(path)).second) {
      throw InputError(
          formatted("two outputs go to {}", path == "-" ? "standard output" : in_quotes(path)));
    }
    if (path != "-") continue;
    reserved_ = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w");
    if (reserved_ == nullptr) throw DeviceError("cannot write to standard output");
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  std::signal(SIGPIPE, SIG_IGN);  // a reader that leaves early must not cost the files
}

void OutputWriter::write(const Study& study, bool details) const {
  write(Reported{.study = &study, .details = details}, study.stop);
}

void OutputWriter::write(const Listing& listing, const std::optional<Stop>& stop) const {
  write(Reported{.listing = &listing}, stop);
}

void OutputWriter::write(const Reported& result, const std::optional<Stop>& stop) const {
  std::vector<std::string> errors;
  const auto attempt = [&](const std::string& what, const std::function<void()>& step) {
    try {
      step();
    } catch (const DeviceError& error) {
      errors.emplace_back(error.what());
    } catch (const std::bad_alloc&) {
      errors.push_back(formatted("cannot write {}: {}", what, no_memory_message));
    }
  };
  std::FILE* const reader = reserved_ != nullptr ? stderr : stdout;
  attempt("the report", [&] { show(reader, text_for(reader, result)); });
  for (const auto& output : outputs_) {
    attempt(in_quotes(output.second), [&] {
      const std::string text = render({&result, 1}, output.first);
      if (output.second != "-") {
        save_or_rescue(output.second, text);
      } else if (!print(reserved_, text)) {
        throw DeviceError("cannot write to standard output: " +
                          std::generic_category().message(errno));
      }
    });
  }
  const bool failed = stop && stop->cause == Stop::Cause::failed;
  if (!errors.empty())
    throw DeviceError((failed ? stop->message + "; " : "") + joined(errors, "; "));
  if (failed) print(stderr, "error: " + printable(stop->message) + '\n');
}

std::string text_for(std::FILE* stream, const Reported& result) {
  const std::optional<std::size_t> width = terminal_width(stream);
  return result.listing != nullptr
             ? render_for_terminal(result.listing->page, width)
             : render_for_terminal(*result.study, width,
                                   result.details ? Length::whole : Length::brief);
}

void show(std::FILE* stream, const std::string& text) {
  if (!print(stream, text) && errno != EPIPE && errno != EIO)
    throw DeviceError("cannot write the report: " + std::generic_category().message(errno));
}

void save_or_rescue(const std::string& path, const std::string& text) {
  try {
    write_atomically(path, text);
  } catch (const std::system_error& error) {
    std::string message = formatted("cannot write \"{}\": {}", path, error.code().message());
    try {
      const std::filesystem::path rescue =
          std::filesystem::temp_directory_path() /
          formatted("perclock-{:08x}{}", std::random_device()(),
                    std::filesystem::path(path).extension().string());
      write_atomically(rescue, text);
      message += "; the result is in " + rescue.string();
    } catch (const std::system_error&) {
      message += ", nor anything in the temporary folder";
    }
    throw DeviceError(message);
  }
}

}  // namespace perclock::internal
