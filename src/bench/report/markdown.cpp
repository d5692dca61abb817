// For a pull request: the answer, the findings and the tables, with the rest folded away.

#include <utility>

#include "base/text.hpp"
#include "bench/report/method_section.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

// Entities, since a backslash does not stop GitHub from linking a name, a number or an address.
std::string escaped(const std::string& raw) {
  const std::string safe = printable(raw);
  std::string text;
  for (std::size_t i = 0; i < safe.size(); ++i) {
    const char c = safe[i];
    const bool starts_a_list = i == safe.find_first_not_of("0123456789 ") &&
                               std::string_view("-+=.)").find(c) != std::string::npos &&
                               (i + 1 == safe.size() || safe[i + 1] == ' ' || safe[i + 1] == c);
    const bool starts_a_link = (c == ':' && safe.substr(i, 3) == "://") ||
                               (c == '.' && i >= 3 && lowercase(safe.substr(i - 3, 3)) == "www");
    if (c == '@' || c == '#') {
      text += std::string("&#") + (c == '@' ? "64" : "35") + ";&#8203;";
    } else if (starts_a_link || std::string_view("<>&").find(c) != std::string::npos) {
      text += "&#" + std::to_string(c) + ";";
    } else {
      if (starts_a_list || std::string_view("\\`*_[]|~$").find(c) != std::string::npos)
        text += '\\';
      text += c;
    }
  }
  return text.substr(std::min(text.size(), text.find_first_not_of(' ')));
}

std::string table_of(const std::vector<Column>& columns) {
  std::string text = "|";
  for (const Column& each : columns) text += " " + escaped(each.heading) + " |";
  text += "\n|";
  for (const Column& each : columns) text += each.left_aligned ? "---|" : "--:|";
  for (std::size_t row = 0; row < columns[0].cells.size(); ++row) {
    text += "\n|";
    for (const Column& each : columns) text += " " + escaped(each.cells[row]) + " |";
  }
  return text;
}

// A fence longer than any run of backticks in the line.
std::string fenced(const std::string& line) {
  std::string fence = "```";
  while (line.find(fence) != std::string::npos) fence += '`';
  return fence + '\n' + printable(line) + '\n' + fence;
}

std::string markdown_of(const Page& page) {
  std::string text;
  bool in_list = false;
  for (const Page::Item& item : page.items()) {
    using enum Page::Kind;
    if (item.kind == gap || item.kind == chart) continue;
    const bool listed = item.indent > 0;
    const bool nested = item.indent > 2 && in_list;
    if (!text.empty() && !(listed && in_list)) text += '\n';
    in_list = item.indent == 2 || nested;
    if (item.kind == title) text += "## ";
    if (item.kind == heading) text += "### ";
    if (listed) text += nested ? "  - " : "- ";
    if (item.kind == table) {
      text += table_of(item.columns);
    } else {
      text += item.kind == literal ? fenced(item.text) : escaped(item.text);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string render_markdown(std::span<const Reported> results) {
  std::vector<std::string> parts;
  for (const Reported& result : results) {
    Page page;
    Page details;
    page.title(title_of(result));
    if (result.listing != nullptr) {
      page.append(result.listing->page);
      details = result.listing->details;
    } else {
      const Study& study = *result.study;
      add_answer(page, study);
      add_findings(page, study, Length::brief);
      add_failures(page, study, Length::brief);
      if (is_over_sizes(study)) add_overview(page, study);
      add_figures(is_over_sizes(study) ? details : page, study);
      add_steps(page, study, Length::brief);
      add_method(details, study);
      add_environment(details, study);
      add_limits(details, study);
    }
    parts.push_back(markdown_of(page));
    if (details.items().empty()) continue;
    parts.back() += "\n<details><summary>How it was measured</summary>\n\n" + markdown_of(details) +
                    "\n</details>\n";
  }
  return joined(parts, "\n");
}

}  // namespace perclock::internal
