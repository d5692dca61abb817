#include "bench/store/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/store/study_json.hpp"

namespace perclock::internal {
namespace {

template <class... Ways>
struct Overloaded : Ways... {
  using Ways::operator()...;
};
template <class... Ways>
Overloaded(Ways...) -> Overloaded<Ways...>;

constexpr std::string_view inputs_start = R"({"inputs":)";

// A stream would not tell the end of the file from a failure to read it.
class LineReader {
 public:
  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  /// With its newline, if it has one. Empty at the end. Throws std::system_error.
  std::string next() {
    constexpr std::size_t piece = 65536;
    std::size_t end = ahead_.find('\n');
    for (ssize_t bytes = 1; end == std::string::npos && bytes > 0; offset_ += bytes) {
      const std::size_t had = ahead_.size();
      ahead_.resize(had + piece);
      bytes = TEMP_FAILURE_RETRY(pread(descriptor_, &ahead_[had], piece, offset_));
      if (bytes < 0) throw std::system_error(errno, std::generic_category());
      ahead_.resize(had + static_cast<std::size_t>(bytes));
      end = ahead_.find('\n', had);
    }
    std::string line = ahead_.substr(0, end == std::string::npos ? end : end + 1);
    ahead_.erase(0, line.size());
    return line;
  }

 private:
  int descriptor_;
  off_t offset_ = 0;
  std::string ahead_;
};

void apply_line(Progress& progress, const std::string& line) {
  if (!line.starts_with(inputs_start)) {
    apply_event(progress, event_from_json(line));
    return;
  }
  try {
    progress.inputs = nlohmann::json::parse(line).at("inputs").get<Fingerprints>();
  } catch (const nlohmann::json::exception&) {
    throw InputError("its list of the study's files cannot be read");
  }
}

int open_unnamed_file() {
  std::string pattern = std::filesystem::temp_directory_path() / "perclock-XXXXXX";
  const int descriptor = mkostemp(pattern.data(), O_APPEND | O_CLOEXEC);
  if (descriptor >= 0) unlink(pattern.c_str());
  return descriptor;
}

}  // namespace

void apply_event(Progress& progress, Event event) {
  Study& study = progress.study;
  // A group that was cut short is shown at the end, but runs again if the study goes on.
  if (!std::holds_alternative<StudyEnd>(event) && !study.groups.empty() &&
      study.groups.back().result.recording.stop) {
    study.groups.pop_back();
  }
  progress.attempt.reset();
  progress.ending.reset();
  study.stop.reset();
  std::visit(Overloaded{
                 [&](Experiment& each) { study.experiments.push_back(std::move(each)); },
                 [&](Group& each) { study.groups.push_back(std::move(each)); },
                 [&](Failure& each) { study.failures.push_back(std::move(each)); },
                 [&](Note& each) { study.notes.push_back(std::move(each.text)); },
                 [&](Attempt& each) { progress.attempt = std::move(each); },
                 [&](UnattributedFailure& each) {
                   for (const std::string& name : each.suspects)
                     ++progress.retries[{each.experiment, name}];
                 },
                 [&](StudyEnd& each) {
                   study.stop = each.stop;
                   progress.ending = std::move(each);
                 },
             },
             event);
}

Journal::Journal(const std::optional<std::string>& path, int descriptor)
    : name_(path ? in_quotes(*path) : "the temporary folder"), descriptor_(descriptor) {}

Journal::Journal(const std::optional<std::string>& path) : Journal(path, -1) {
  descriptor_ = path ? open(path->c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666)
                     : open_unnamed_file();
  const int cause = errno;
  if (descriptor_ < 0 && (!path || is_lack_of_space(cause))) fail(cause);
  if (!path) return;
  if (descriptor_ < 0 || !std::filesystem::is_regular_file(*path)) {
    throw InputError(formatted(
        "cannot keep progress in {}: {}", name_,
        descriptor_ < 0 ? std::generic_category().message(cause) : "it is not a regular file"));
  }
  lock_ = open(path->c_str(), O_WRONLY | O_CLOEXEC);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw InputError("another perclock is running this study, and holds " + name_);
}

Journal::~Journal() {
  for (const int each : {descriptor_, lock_}) {
    if (each >= 0) close(each);
  }
}

Progress Journal::replay(Study start) const {
  Progress progress{.study = std::move(start)};
  LineReader lines(descriptor_);
  std::size_t whole_bytes = 0;
  try {
    std::string line = lines.next();
    if (!(std::string(journal_heading) + '\n').starts_with(line))
      throw InputError(name_ + " is not the progress of a study");
    for (; line.ends_with('\n'); line = lines.next()) {
      try {
        if (whole_bytes > 0) apply_line(progress, line);
      } catch (const InputError& error) {
        if (lines.next().empty()) break;  // a power cut can keep a line's end and lose its middle
        throw InputError(
            formatted("{} is damaged ({}); delete it to start again", name_, error.what()));
      }
      whole_bytes += line.size();
    }
  } catch (const std::system_error& error) {
    fail(error.code().value());
  }
  cut_to(whole_bytes);
  return progress;
}

void Journal::append(const Event& event) const {
  append_line(event_to_json(event));
  if (std::holds_alternative<Group>(event) && fdatasync(descriptor_) != 0 && errno != EINVAL)
    fail(errno);
}

void Journal::append(const Fingerprints& inputs) const {
  append_line(formatted("{}{}}}", inputs_start, nlohmann::json(inputs).dump()));
}

void Journal::append_line(const std::string& text) const {
  const off_t end = lseek(descriptor_, 0, SEEK_END);
  if (end < 0) fail(errno);
  const std::string line = (end == 0 ? std::string(journal_heading) + '\n' : "") + text + '\n';
  for (std::string_view left = line; !left.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, left.data(), left.size()));
    if (written < 0) {
      const int cause = errno;
      cut_to(static_cast<std::size_t>(end));
      fail(cause);
    }
    left.remove_prefix(static_cast<std::size_t>(written));
  }
}

void Journal::cut_to(std::size_t bytes) const {
  if (ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail(errno);
}

void Journal::fail(int cause) const {
  throw JournalError(
      formatted("cannot keep progress in {}: {}", name_, std::generic_category().message(cause)));
}

}  // namespace perclock::internal
