#pragma once

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "bench/report/report.hpp"

namespace perclock::internal {

/// Writes a result to the terminal, and to the files that were asked for.
class OutputWriter {
 public:
  /// Throws InputError if a file could not be written, so that no run is made in vain. If one goes
  /// to standard output, whatever else is printed from now on goes to standard error.
  explicit OutputWriter(std::map<Format, std::string> outputs,
                        const std::vector<std::string>& inputs = {});

  /// Tries every output before it throws DeviceError for one that failed.
  void write(const Study& study, bool details) const;
  void write(const Listing& listing, const std::optional<Stop>& stop = {}) const;

 private:
  void write(const Reported& result, const std::optional<Stop>& stop) const;

  std::map<Format, std::string> outputs_;
  std::FILE* reserved_ = nullptr;
};

/// Fitted to the terminal behind the stream, if there is one.
std::string text_for(std::FILE* stream, const Reported& result);

/// Throws DeviceError, unless it failed only because the reader has left.
void show(std::FILE* stream, const std::string& text);

/// If the path is no longer writable, the text goes somewhere that is, and DeviceError says where.
void save_or_rescue(const std::string& path, const std::string& text);

}  // namespace perclock::internal
