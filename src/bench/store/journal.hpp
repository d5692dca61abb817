#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

inline constexpr std::string_view journal_heading = R"({"schema":"perclock-progress/1"})";

/// Written before cases run. If the process dies, the failure is attributed to these `suspects`.
struct Attempt {
  std::size_t experiment = 0;
  std::vector<std::string> suspects;
};

/// A failed attempt with no single case at fault. Each suspect moves on to its next RetryStep.
struct UnattributedFailure : Attempt {};

struct Note {
  std::string text;
};

/// How a process ended its work on the study. Without `stop`, the study is finished.
struct StudyEnd {
  std::optional<Stop> stop;
  bool refused = false;  ///< the input was bad
};

using Event =
    std::variant<Experiment, Group, Failure, Note, Attempt, UnattributedFailure, StudyEnd>;

/// What a study's cases read, as a message would name it, with a fingerprint of each.
using Fingerprints = std::map<std::string, std::string>;

/// A study in progress, built by applying its events in order.
struct Progress {
  Study study;
  std::map<std::pair<std::size_t, std::string>, int> retries;  ///< by experiment and name
  std::optional<Attempt> attempt;                              ///< if it is the last event
  std::optional<StudyEnd> ending;                              ///< likewise
  std::optional<Fingerprints> inputs;                          ///< as they were when it began
};

void apply_event(Progress& progress, Event event);

/// The journal could not be read or written, which is no case's fault.
class JournalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Keeps events in a file, a line each, so that a kill at any moment costs one line at most.
class Journal {
 public:
  /// Creates the file if need be, and locks it. Throws InputError if the path is unfit, or if
  /// another study is using it. Without a path the file is a temporary one that has no name, so
  /// that no way of ending leaves it behind.
  explicit Journal(const std::optional<std::string>& path);

  /// That of another process, which opened `path` and handed its descriptor on.
  Journal(const std::optional<std::string>& path, int descriptor);

  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  int descriptor() const { return descriptor_; }

  /// Adds what the file holds to `start`, and cuts off a last line that is torn.
  Progress replay(Study start) const;

  /// Each adds a whole line, or else leaves the file as it was.
  void append(const Event& event) const;
  void append(const Fingerprints& inputs) const;

  void clear() const { cut_to(0); }

 private:
  void append_line(const std::string& text) const;
  void cut_to(std::size_t bytes) const;
  [[noreturn]] void fail(int cause) const;

  std::string name_;
  int descriptor_;
  int lock_ = -1;  // apart, so that a process that a case leaves running cannot hold it
};

}  // namespace perclock::internal
