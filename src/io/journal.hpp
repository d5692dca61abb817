#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/study.hpp"

namespace perclock::internal {

inline constexpr std::string_view journal_heading = R"({"schema":"perclock-progress/1"})";

/// The cases that are to blame if the process does not live to say more.
struct Attempt {
  std::size_t experiment = 0;
  std::vector<std::string> suspects;
};

/// An attempt that did not settle who is at fault. It takes each suspect a step further.
struct Suspicion : Attempt {};

struct Note {
  std::string text;
};

/// How a process left the study: finished, if there is no `stop`.
struct Parting {
  std::optional<Stop> stop;
  bool refused = false;  ///< the input was bad
};

using Event = std::variant<Experiment, Group, Failure, Note, Attempt, Suspicion, Parting>;

/// A study in progress, which is the sum of its events.
struct Progress {
  Study study;
  std::map<std::pair<std::size_t, std::string>, int> suspicions;  ///< by experiment and name
  std::optional<Attempt> attempt;                                 ///< if it is the last event
  std::optional<Parting> parting;                                 ///< likewise
};

void apply_event(Progress& progress, Event event);

/// Keeps events in a file, a line each, so that a kill at any moment costs one line at most.
class Journal {
 public:
  /// Creates the file if need be. Throws InputError.
  explicit Journal(std::filesystem::path path);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  /// Throws InputError if another study is using the file.
  void lock() const;

  const std::filesystem::path& path() const { return path_; }

  /// Adds what the file holds to `start`, and cuts off a line that was left unfinished.
  Progress replay(Study start) const;
  void append(const Event& event) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace perclock::internal
