#include "bench/report/terminal.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/model/wording.hpp"
#include "bench/report/method_section.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

std::string wrapped(const std::string& sentence, std::size_t indent, std::size_t width) {
  const std::string safe = printable(sentence);
  std::string text;
  std::string line(indent, ' ');
  for (const std::string_view word : split(safe, ' ')) {
    const bool started = line.size() > indent;
    if (started && display_width(line) + 1 + display_width(word) > width) {
      text += std::exchange(line, std::string(indent, ' ')) + '\n';
    } else if (started) {
      line += ' ';
    }
    line += word;
  }
  return text + line + '\n';
}

}  // namespace

std::string render_for_terminal(const Page& page, std::optional<std::size_t> width) {
  constexpr std::size_t widest_prose = 100;
  const std::size_t prose_width = width ? std::min(*width, widest_prose) : std::string::npos;
  std::string text;
  for (const Page::Item& item : page.items()) {
    using enum Page::Kind;
    const bool starts_a_part = item.kind == gap || item.kind == title || item.kind == heading;
    if (starts_a_part && !text.empty() && !text.ends_with("\n\n")) text += '\n';
    switch (item.kind) {
      case title:
      case heading: text += wrapped(item.text + ":", 0, prose_width); break;
      case answer:
      case prose: text += wrapped(item.text, item.indent, prose_width); break;
      case literal: text += "  " + printable(item.text) + '\n'; break;
      case table: text += render_table(item.columns, width.value_or(std::string::npos)); break;
      case gap:
      case chart: break;
    }
  }
  return text;
}

std::string render_for_terminal(const Study& study, std::optional<std::size_t> width,
                                Length length) {
  Page page;
  add_answer(page, study);
  if (length == Length::brief) {
    add_overview(page, study);
    add_steps(page, study, length);
    add_failures(page, study, length);
    if (const std::size_t more = add_main_findings(page, study); more > 0) {
      page.paragraph();
      page.prose(formatted("{} with no bearing on the answer: see --details, or result.details().",
                           counted(more, "finding")));
    }
    return render_for_terminal(page, width);
  }
  add_figures(page, study);
  add_steps(page, study, length);
  add_failures(page, study, Length::brief);
  add_findings(page, study, Length::brief);
  add_fixed_clock(page, study);
  add_method(page, study);
  return render_for_terminal(page, width);
}

}  // namespace perclock::internal
