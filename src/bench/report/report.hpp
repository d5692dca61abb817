#pragma once

// Reports, in every format.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "bench/model/study.hpp"
#include "bench/report/page.hpp"

namespace perclock::internal {

class JsonNode;

/// The report of a tool that times no cases, ready for every format.
struct Listing {
  std::string title;
  Page page;
  Page details;               ///< what a terminal leaves out
  std::vector<Column> sheet;  ///< for CSV; a column that is not left-aligned holds numbers
  std::string json;           ///< empty for nvbench's
};

/// A study or a listing.
struct Reported {
  const Study* study = nullptr;
  std::string source;  ///< its file, where a report holds several
  const Listing* listing = nullptr;
  bool details = false;  ///< on a terminal, for a study
};

enum class Format : std::uint8_t { json, html, csv, markdown };

/// By the file's ending; JSON if it has none of the others.
Format format_of(const std::filesystem::path& path);

/// JSON holds one result alone, as CSV does if it is a listing.
std::string render(std::span<const Reported> results, Format format);
std::string render(const Study& study, Format format);

/// Writes atomically, in the format of the file's ending. Throws InputError or std::system_error.
void save_study(const Study& study, const std::filesystem::path& path);

/// Such as "Comparison on NVIDIA H200".
std::string title_of(const Reported& result);

// Defined in html/html.cpp, csv.cpp and markdown.cpp.
std::string render_html(std::span<const Reported> results);
std::string render_csv(std::span<const Reported> results);
std::string render_markdown(std::span<const Reported> results);

}  // namespace perclock::internal
