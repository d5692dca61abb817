#include "tools/stalls/ncu_csv.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/analysis/sass.hpp"

namespace perclock::internal {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t most_instructions = 100'000;
constexpr std::uint64_t instruction_bytes = 16;
constexpr const char* how_to_export =
    "export one with: ncu --import REPORT.ncu-rep --page source --print-source sass --csv";

// Empty if a quote is left open.
std::optional<Cells> cells_of(std::string_view line) {
  Cells cells(1);
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      if (!quoted && i > 0 && line[i - 1] == '"') cells.back() += '"';
      quoted = !quoted;
    } else if (line[i] == ',' && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  return quoted ? std::nullopt : std::optional(cells);
}

Cells whole_row(std::string_view line) {
  const std::optional<Cells> cells = cells_of(line);
  if (!cells) throw InputError("it breaks off: the file is cut short");
  if (cells->size() < 2 || cells->front().find_first_of(";\t") != std::string::npos)
    throw InputError(formatted("it is cut short, or not separated by commas; {}", how_to_export));
  return *cells;
}

std::uint64_t parse(const std::string& cell, std::string_view digits, int base) {
  std::uint64_t value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, value, base);
  if (error != std::errc() || stop != end)
    throw InputError(
        formatted("{} is not {}", in_quotes(cell), base == 16 ? "an address" : "a count"));
  return value;
}

// ncu groups digits as the locale does, and prints a dash where there is nothing to count. A data
// frame adds ".0".
std::uint64_t count_in(const std::string& written) {
  constexpr std::uint64_t most = std::uint64_t{1} << 46U;  // so that no sum overflows
  std::string digits = written.substr(0, written.size() - (written.ends_with(".0") ? 2 : 0));
  for (auto at = std::ssize(digits) - 4; at > 0; at -= 4) {
    if (std::string_view(",. '").find(digits[at]) != std::string::npos) digits.erase(at, 1);
  }
  const std::uint64_t count = digits == "-" ? 0 : parse(written, digits, 10);
  if (count > most) throw InputError(in_quotes(written) + " is too large for a count");
  return count;
}

class Table {
 public:
  explicit Table(Cells headings) : headings_(std::move(headings)) {
    for (const char* const needed :
         {"Source", "# Samples", "Instructions Executed", "stall_wait"}) {
      if (!has(needed))
        throw InputError(
            formatted("it has no column {}; profile with --section SourceCounters, and {}",
                      in_quotes(needed), how_to_export));
    }
  }

  void add_row(const Cells& row, KernelCapture& kernel) const {
    if (row.size() != headings_.size()) {
      throw InputError(formatted("it has {} cells, not {}: the file is cut short or damaged",
                                 row.size(), headings_.size()));
    }
    if (kernel.code.size() == most_instructions)
      throw InputError(formatted("a kernel may have at most {} instructions", most_instructions));
    InstructionCounts counts;
    Instruction instruction{parse(row[0], std::string_view(row[0]).substr(2), 16)};
    // Only another function starts elsewhere, after the padding of the last.
    if (!kernel.code.empty() && !has_opcode(kernel.code.back(), "NOP") &&
        instruction.address != kernel.code.back().address + instruction_bytes) {
      throw InputError("its address does not follow the last: rows are missing, or were sorted");
    }
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::string& heading = headings_[i];
      if (heading == "Source") instruction.text = trimmed(row[i]);
      if (heading == "# Samples") counts.samples = count_in(row[i]);
      if (heading == "Instructions Executed") counts.executed = count_in(row[i]);
      if (heading == "L1 Wavefronts Shared") counts.shared.actual = count_in(row[i]);
      if (heading == "L1 Wavefronts Shared Ideal") counts.shared.ideal = count_in(row[i]);
      if (!heading.starts_with("stall_") || heading.find(' ') != std::string::npos) continue;
      if (const std::uint64_t samples = count_in(row[i]))
        counts.reasons[heading.substr(6)] = samples;
    }
    std::uint64_t listed = 0;
    for (const auto& [reason, samples] : counts.reasons) listed += samples;
    if (listed < counts.samples) counts.reasons["unlisted"] = counts.samples - listed;
    kernel.code.push_back(instruction);
    kernel.counts.push_back(counts);
    kernel.counts_wavefronts = has("L1 Wavefronts Shared Ideal");
  }

 private:
  bool has(std::string_view heading) const { return std::ranges::count(headings_, heading) > 0; }

  Cells headings_;
};

}  // namespace

std::vector<KernelCapture> read_ncu_csv(std::string_view text) {
  std::vector<KernelCapture> kernels;
  std::optional<Table> table;
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  for (int number = 1; const std::string_view raw : split(text, '\n')) {
    const int line = number++;
    const std::string_view content = trimmed(raw);
    const std::string_view start = content.substr(content.starts_with('"') ? 1 : 0);
    // The profiled program's own output, and ncu's messages, may lie around the tables.
    const bool names_kernel = start.starts_with("Kernel Name");
    const bool is_heading = start.starts_with("Address") && !kernels.empty();
    if (!names_kernel && !is_heading && !(table && start.starts_with("0x"))) continue;
    try {
      const Cells cells = whole_row(content);
      if (names_kernel) {
        kernels.push_back({cells.at(1)});
        table.reset();
      } else if (is_heading) {
        table.emplace(cells);
      } else if (table) {
        table->add_row(cells, kernels.back());
      }
    } catch (const InputError& error) {
      throw InputError(formatted("line {}: {}", line, error.what()));
    }
  }
  if (kernels.empty() || (kernels[0].code.empty() && !table))
    throw InputError(formatted("it is not Nsight Compute's source page, as a CSV of SASS alone; {}",
                               how_to_export));
  for (const KernelCapture& kernel : kernels) {
    if (kernel.code.empty() || !Flow(kernel.code).is_whole()) {
      throw InputError(formatted("the file is cut short: {} breaks off after {} instructions",
                                 in_quotes(kernel.name), kernel.code.size()));
    }
  }
  // Of several kernels, Nsight Compute 2025.3 prints each twice.
  const auto repeats =
      std::ranges::unique(kernels, [](const KernelCapture& a, const KernelCapture& b) {
        return a.name == b.name &&
               std::ranges::equal(a.counts, b.counts, {}, &InstructionCounts::samples,
                                  &InstructionCounts::samples);
      });
  kernels.erase(repeats.begin(), repeats.end());
  return kernels;
}

}  // namespace perclock::internal
