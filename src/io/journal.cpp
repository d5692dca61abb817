#include "io/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/format.hpp"
#include "io/study_json.hpp"

namespace perclock::internal {
namespace {

template <class... Ways>
struct Overloaded : Ways... {
  using Ways::operator()...;
};
template <class... Ways>
Overloaded(Ways...) -> Overloaded<Ways...>;

std::string cannot_write(const std::filesystem::path& path) {
  return formatted("cannot keep progress in {}: {}", in_quotes(path.string()),
                   std::generic_category().message(errno));
}

}  // namespace

void apply_event(Progress& progress, Event event) {
  Study& study = progress.study;
  // A group that was cut short is shown at the end, but runs again if the study goes on.
  if (!std::holds_alternative<Parting>(event) && !study.groups.empty() &&
      study.groups.back().result.recording.stop) {
    study.groups.pop_back();
  }
  progress.attempt.reset();
  progress.parting.reset();
  study.stop.reset();
  std::visit(Overloaded{
                 [&](Experiment& each) { study.experiments.push_back(std::move(each)); },
                 [&](Group& each) { study.groups.push_back(std::move(each)); },
                 [&](Failure& each) { study.failures.push_back(std::move(each)); },
                 [&](Note& each) { study.notes.push_back(std::move(each.text)); },
                 [&](Attempt& each) { progress.attempt = std::move(each); },
                 [&](Suspicion& each) {
                   for (const std::string& name : each.suspects)
                     ++progress.suspicions[{each.experiment, name}];
                 },
                 [&](Parting& each) {
                   study.stop = each.stop;
                   progress.parting = std::move(each);
                 },
             },
             event);
}

Journal::Journal(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw InputError(cannot_write(path_));
}

Journal::~Journal() { close(descriptor_); }

void Journal::lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(formatted("another perclock is running this study, and holds {}",
                               in_quotes(path_.string())));
  }
}

Progress Journal::replay(Study start) const {
  Progress progress{.study = std::move(start)};
  std::ifstream file(path_, std::ios::binary);
  std::size_t whole_bytes = 0;
  for (std::string line; std::getline(file, line);) {
    if (whole_bytes == 0 &&
        (file.eof() ? !journal_heading.starts_with(line) : line != journal_heading)) {
      throw InputError(in_quotes(path_.string()) + " is not the progress of a study");
    }
    if (file.eof()) break;
    try {
      if (whole_bytes > 0) apply_event(progress, event_from_json(line));
    } catch (const InputError& error) {
      throw InputError(formatted("{} is damaged ({}); delete it to start again",
                                 in_quotes(path_.string()), error.what()));
    }
    whole_bytes += line.size() + 1;
  }
  std::filesystem::resize_file(path_, whole_bytes);
  return progress;
}

void Journal::append(const Event& event) const {
  const std::string line =
      (lseek(descriptor_, 0, SEEK_END) == 0 ? std::string(journal_heading) + '\n' : "") +
      event_to_json(event) + '\n';
  for (std::string_view left = line; !left.empty();) {
    const ssize_t written = write(descriptor_, left.data(), left.size());
    if (written < 0 && errno != EINTR) throw DeviceError(cannot_write(path_));
    if (written > 0) left.remove_prefix(static_cast<std::size_t>(written));
  }
  if (std::holds_alternative<Group>(event)) fdatasync(descriptor_);
}

}  // namespace perclock::internal
