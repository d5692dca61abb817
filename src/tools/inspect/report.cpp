#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/wording.hpp"
#include "formats/minifloat.hpp"
#include "tools/inspect/inspection.hpp"

namespace perclock::internal {
namespace {

using Tensors = std::vector<WeightFacts>;
using WeightFigure = Known<double> WeightFacts::*;

std::string shape_of(const WeightFacts& row) { return row.shape ? shape_text(*row.shape) : ""; }

std::string elements_text(std::uint64_t count) {
  const auto elements = static_cast<double>(count);
  if (elements >= 1e9) return formatted("{:.2f} billion", elements / 1e9);
  return elements >= 1e6 ? formatted("{:.1f} million", elements / 1e6) : std::to_string(count);
}

std::string describe_contents(const Inspection& inspection) {
  const WeightFacts& total = inspection.total;
  std::map<std::string, double> elements;
  for (const WeightFacts& each : inspection.tensors)
    elements[each.format] += static_cast<double>(each.elements);
  std::vector<std::pair<std::string, double>> formats(elements.begin(), elements.end());
  std::ranges::sort(formats, std::greater(), &std::pair<std::string, double>::second);
  std::vector<std::string> parts;
  for (const auto& [format, count] : formats) {
    if (count == 0) continue;
    parts.push_back((formats.size() == 1
                         ? "all"
                         : format_percent(count / static_cast<double>(total.elements))) +
                    " " + uppercase(format));
  }
  return formatted("{} {} {} elements{}{}.", counted(inspection.tensors.size(), "weight"),
                   inspection.tensors.size() == 1 ? "holds" : "hold", elements_text(total.elements),
                   parts.empty() ? "" : ": ", listed(parts));
}

std::vector<std::string> summary_of(const Inspection& inspection) {
  const WeightFacts& total = inspection.total;
  std::vector<std::string> summary;
  if (inspection.stop) summary.push_back("Incomplete: " + inspection.stop->message + ".");
  summary.push_back(describe_contents(inspection));
  if (!inspection.files_left_out.empty())
    summary.push_back(formatted("That leaves out {}, which you can inspect by name.",
                                listed(inspection.files_left_out)));
  if (const std::size_t count = inspection.skipped.size(); count > 0)
    summary.push_back(formatted("It skips {}, for the reasons below.", counted(count, "tensor")));
  if (const auto faulty = std::ranges::count_if(
          inspection.tensors, [](const WeightFacts& x) { return !x.faults.empty(); });
      faulty > 0)
    summary.push_back(
        formatted("{} {} faults.", counted(faulty, "weight"), faulty == 1 ? "has" : "have"));
  if (total.packed_bytes) {
    summary.push_back(
        formatted("Packed without loss, its BF16 and FP8 matrices take {}: {} of their size.",
                  format_si(static_cast<double>(*total.packed_bytes), "B", 3),
                  format_percent(*total.packed_share)));
  }
  if (total.zeros) summary.push_back(format_percent(*total.zeros) + " of the elements are zero.");
  const auto add_pattern = [&](const char* pattern, WeightFigure groups, WeightFigure extra) {
    if (!(total.*groups)) return;
    summary.push_back(formatted(
        "{} holds in {} of the groups; for all, another {} of the elements would have to be zero.",
        pattern, format_percent(*(total.*groups)), format_percent(*(total.*extra))));
  };
  add_pattern("Element-wise 2:4", &WeightFacts::groups_2of4, &WeightFacts::extra_zeros_2of4);
  add_pattern("Pair-wise 4:8, which sparse FP4 needs,", &WeightFacts::groups_4of8,
              &WeightFacts::extra_zeros_4of8);
  summary.emplace_back(
      "This is a structural check, not evidence that pruning keeps a model's quality.");
  return summary;
}

std::vector<Column> tensor_table(const Tensors& rows) {
  const auto percent = [&](const char* heading, WeightFigure figure) {
    return column(heading, rows, [&](const WeightFacts& x) {
      return x.*figure ? format_percent(*(x.*figure)) : "";
    });
  };
  return {column("weight", rows, std::mem_fn(&WeightFacts::name), true),
          column("format", rows, std::mem_fn(&WeightFacts::format), true),
          column("shape", rows, shape_of),
          percent("zeros", &WeightFacts::zeros),
          percent("2:4", &WeightFacts::groups_2of4),
          percent("extra", &WeightFacts::extra_zeros_2of4),
          percent("4:8", &WeightFacts::groups_4of8),
          percent("extra", &WeightFacts::extra_zeros_4of8),
          column("bits", rows,
                 [](const WeightFacts& x) {
                   return x.entropy_bits ? formatted("{:.2f}", *x.entropy_bits) : "";
                 }),
          percent("packed", &WeightFacts::packed_share)};
}

std::vector<Column> tensor_sheet(const Tensors& rows) {
  const auto number = [&](const char* heading, WeightFigure figure) {
    return column(heading, rows, [&](const WeightFacts& x) {
      return x.*figure ? formatted("{}", *(x.*figure)) : "";
    });
  };
  return {column("name", rows, std::mem_fn(&WeightFacts::name), true),
          column("format", rows, std::mem_fn(&WeightFacts::format), true),
          column("shape", rows, shape_of, true),
          column("elements", rows, [](const WeightFacts& x) { return std::to_string(x.elements); }),
          number("zeros", &WeightFacts::zeros),
          number("groups_2of4", &WeightFacts::groups_2of4),
          number("extra_zeros_2of4", &WeightFacts::extra_zeros_2of4),
          number("groups_4of8", &WeightFacts::groups_4of8),
          number("extra_zeros_4of8", &WeightFacts::extra_zeros_4of8),
          number("entropy_bits", &WeightFacts::entropy_bits),
          column(
              "faults", rows, [](const WeightFacts& x) { return joined(x.faults, "; "); }, true),
          column("packed_bytes", rows,
                 [](const WeightFacts& x) {
                   return x.packed_bytes ? std::to_string(*x.packed_bytes) : "";
                 }),
          number("packed_share", &WeightFacts::packed_share)};
}

void add_codes(Page& page, const std::vector<std::uint64_t>& histogram) {
  const double all = std::accumulate(histogram.begin(), histogram.end(), 0.0);
  if (all == 0 || histogram.size() != 16) return;
  std::vector<Column> columns{{"sign", {"+", "-"}, true}};
  for (unsigned size = 0; size < 8; ++size) {
    columns.push_back({formatted("{}", decode_e2m1(size)),
                       {format_percent(static_cast<double>(histogram[size]) / all),
                        format_percent(static_cast<double>(histogram[size + 8]) / all)}});
  }
  page.heading("FP4 codes, by size");
  page.table(columns);
}

}  // namespace

Listing listing_of(const Inspection& inspection) {
  const std::vector<std::string> summary = summary_of(inspection);
  Listing listing{.title = "Weights of " + inspection.path,
                  .sheet = tensor_sheet(inspection.tensors),
                  .json = to_json(inspection, summary)};
  Page& page = listing.page;
  for (const std::string& sentence : summary) page.answer(sentence);
  if (!inspection.total.faults.empty()) page.heading("Faults");
  for (const std::string& fault : inspection.total.faults) page.prose(fault + ".", 2);
  if (inspection.total.histogram) add_codes(page, *inspection.total.histogram);
  if (!inspection.tensors.empty()) {
    std::vector<Column> columns = tensor_table(inspection.tensors);
    const std::vector<Column> total = tensor_table({inspection.total});
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i].cells.push_back(total[i].cells[0]);
    page.heading("Weights");
    page.table(std::move(columns));
    page.prose(
        "2:4 and 4:8 are the groups that meet each pattern, extra is the elements that the others "
        "would have to drop, bits is the entropy of a code, and packed is the size after "
        "lossless.pack.");
  }
  if (const auto& skipped = inspection.skipped; !skipped.empty()) {
    page.heading("Skipped");
    page.table(
        {column("tensor", skipped, std::mem_fn(&SkippedTensor::name), true),
         column("shape", skipped, [](const SkippedTensor& x) { return shape_text(x.shape); }),
         column("reason", skipped, std::mem_fn(&SkippedTensor::reason), true)});
  }
  return listing;
}

}  // namespace perclock::internal
