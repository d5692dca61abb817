// One file that needs no network. Its text and tables are set here, and so show without scripts.

#include "base/embedded.hpp"
#include "base/format.hpp"
#include "bench/report/html/charts.hpp"
#include "bench/report/method_section.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

std::string escaped(const std::string& raw) {
  std::string text;
  for (const char c : printable(raw)) {
    const bool is_markup = std::string_view("<>&\"'").find(c) != std::string::npos;
    text += is_markup ? formatted("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return text;
}

std::string table_of(const std::vector<Column>& columns) {
  const auto cell = [](const char* tag, const Column& column, const std::string& text) {
    return formatted("<{0}{1}>{2}</{0}>", tag, column.left_aligned ? " class=text" : "",
                     text.empty() ? "–" : escaped(text));
  };
  std::string html = "<div class=table tabindex=0><table><thead><tr>";
  for (const Column& each : columns) html += cell("th", each, each.heading);
  html += "</tr></thead><tbody>\n";
  for (std::size_t row = 0; row < columns[0].cells.size(); ++row) {
    html += "<tr>";
    for (const Column& each : columns) html += cell("td", each, each.cells[row]);
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>";
}

// No text in it can end its element, or start a comment.
std::string data_of(const std::string& json) {
  return "<div class=chart><script type=\"application/json\">" +
         joined(split(json, '<'), "\\u003c") + "</script></div>";
}

std::string html_of(const Page::Item& item) {
  using enum Page::Kind;
  switch (item.kind) {
    case gap: return "";
    case title: return "<h1>" + escaped(item.text) + "</h1>";
    case heading: return "<h2>" + escaped(item.text) + "</h2>";
    case answer: return "<p class=answer>" + escaped(item.text) + "</p>";
    case literal: return "<pre>" + escaped(item.text) + "</pre>";
    case table: return table_of(item.columns);
    case chart: return data_of(item.text);
    case prose: break;
  }
  constexpr auto classes = name_list("", " class=entry", " class=remark");
  return formatted("<p{}>{}</p>", classes.at(item.indent / 2), escaped(item.text));
}

Page page_of(const Reported& result) {
  Page page;
  page.title(title_of(result));
  if (result.listing != nullptr) {
    page.append(result.listing->page);
    page.append(result.listing->details);
    return page;
  }
  const Study& study = *result.study;
  add_answer(page, study);
  add_findings(page, study, Length::brief);
  add_failures(page, study, Length::whole);
  add_size_charts(page, study);
  if (is_over_sizes(study)) add_overview(page, study);
  add_charts(page, study);
  add_figures(page, study);
  add_steps(page, study, Length::whole);
  add_operands(page, study);
  if (!study.groups.empty()) page.heading("Method");
  add_method(page, study);
  add_fixed_clock(page, study);
  add_environment(page, study);
  add_limits(page, study);
  return page;
}

}  // namespace

std::string render_html(std::span<const Reported> results) {
  std::string html = formatted(
      R"(<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<meta name=viewport content="width=device-width, initial-scale=1">
<link rel=icon href="data:,">
<title>{} · perclock</title>
<style>{}</style>
)",
      escaped(title_of(results.front())), report_asset("report.css"));
  for (const Reported& result : results) {
    html += "<article>\n";
    for (const Page page = page_of(result); const Page::Item& item : page.items())
      html += html_of(item) + '\n';
    html += "</article>\n";
  }
  for (const char* const script : {"plotly.min.js", "report.js"}) {
    if (std::ranges::any_of(results, &Reported::study))  // a listing has no charts
      html += formatted("<script>{}</script>\n", report_asset(script));
  }
  return html + "</html>\n";
}

}  // namespace perclock::internal
