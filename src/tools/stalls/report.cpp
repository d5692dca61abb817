#include <algorithm>
#include <functional>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/wording.hpp"
#include "tools/stalls/profile.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t most_kernels_shown = 4;
constexpr std::uint64_t fewest_telling_samples = 1000;
constexpr double least_telling_conflicts = 1.05;

const std::map<std::string, const char*>& meanings() {
  static const std::map<std::string, const char*> all{
      {"barrier", "waits for other warps at a barrier, or for its wgmma at a WARPGROUP.DEPBAR"},
      {"branch_resolving", "waits for a branch's target"},
      {"dispatch", "is held back by the dispatcher"},
      {"drain", "has exited, and waits for its stores"},
      {"gmma", "waits for wgmma"},
      {"imc", "waits for a constant that missed its cache"},
      {"lg", "waits for room in the queue to global or local memory"},
      {"long_sb", "waits for data from global or local memory, or polls an mbarrier"},
      {"math", "waits for a busy arithmetic pipe"},
      {"membar", "waits at a memory fence"},
      {"mio", "waits for room in the queue to shared memory and special functions"},
      {"no_inst", "waits for its next instruction to be fetched"},
      {"not_selected", "is ready, but another warp issues"},
      {"selected", "issues an instruction"},
      {"short_sb", "waits for a result from shared memory or a special function"},
      {"sleep", "sleeps"},
      {"tex", "waits for room in the texture queue"},
      {"unlisted", "is in a state that the capture has no column for, such as waiting for wgmma"},
      {"wait", "waits out the fixed latency of an instruction"}};
  return all;
}

double ratio(std::uint64_t part, std::uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::string share(std::uint64_t part, std::uint64_t whole) {
  return whole > 0 ? formatted("{:.1f}%", 100 * ratio(part, whole)) : "";
}

std::string place_of(Region region) {
  constexpr auto places = names_by_value<Region>({{Region::before, "before the main loop"},
                                                  {Region::loop, "in the main loop"},
                                                  {Region::after, "after the main loop"},
                                                  {Region::beside, "beside the main loop"},
                                                  {Region::whole, "in the kernel"}});
  return std::string(places.at(static_cast<std::size_t>(region)));
}

std::string kernel_name(const KernelStalls& kernel) { return short_name(Kernel{kernel.name}); }

std::string statement_of(const Hotspot& spot) {
  std::vector<std::string_view> words = split(spot.text, ' ');
  std::erase(words, "");
  return joined(words, " ");
}

// Those with at least a twentieth of the samples.
std::vector<std::string> top_reasons(const SamplesByReason& reasons, std::uint64_t samples,
                                     std::size_t most) {
  std::vector<std::string> top;
  for (const auto& [reason, count] : reasons) {
    if (count > 0 && count >= samples / 20) top.push_back(reason);
  }
  std::ranges::sort(top, std::greater(),
                    [&](const std::string& x) { return std::pair(reasons.at(x), x); });
  top.resize(std::min(top.size(), most));
  return top;
}

std::string reasons_cell(const SamplesByReason& reasons, std::uint64_t samples, std::size_t most) {
  std::vector<std::string> parts;
  for (const std::string& reason : top_reasons(reasons, samples, most))
    parts.push_back(formatted("{} {:.0f}%", reason, 100 * ratio(reasons.at(reason), samples)));
  return joined(parts, ", ");
}

std::string ways_of(const Wavefronts& shared) {
  return shared.ideal > 0 ? formatted("{:.3g}", ratio(shared.actual, shared.ideal)) : "";
}

bool has_conflicts(const KernelStalls& kernel) {
  return kernel.shared && !kernel.conflicts.empty() &&
         ratio(kernel.shared->actual, kernel.shared->ideal) >= least_telling_conflicts;
}

std::vector<std::string> summarise(const KernelStalls& kernel) {
  if (kernel.samples == 0 || kernel.regions.empty())
    return {
        formatted("{} ended before any warp was sampled; give it more work.", kernel_name(kernel))};
  std::vector<std::string> shares;
  for (const RegionSamples& each : kernel.regions) {
    const std::string place = place_of(each.region);
    shares.push_back(share(each.samples, kernel.samples) +
                     (shares.empty() ? " of the samples are " + place
                                     : " " + place.substr(0, place.find(' ')) + " it"));
  }
  std::vector<std::string> sentences{
      kernel.main_loop ? formatted("In {}, {}.", kernel_name(kernel), listed(shares))
                       : formatted("{} ran no loop.", kernel_name(kernel))};
  const RegionSamples& most =
      *std::ranges::max_element(kernel.regions, {}, &RegionSamples::samples);
  for (const std::string& reason : top_reasons(most.reasons, most.samples, 1)) {
    sentences.push_back(formatted(
        "The commonest state {} is {} ({}){}.", place_of(most.region), reason,
        share(most.reasons.at(reason), most.samples),
        meanings().contains(reason) ? formatted(": a warp {}", meanings().at(reason)) : ""));
  }
  if (has_conflicts(kernel)) {
    const Hotspot& worst = kernel.conflicts.front();
    sentences.push_back(formatted(
        "Bank conflicts make shared memory do {}× the work. The worst is {}-way: {} at {:#x}, {}.",
        ways_of(*kernel.shared), ways_of(worst.counts.shared), statement_of(worst), worst.offset,
        place_of(worst.region)));
  }
  if (kernel.samples < fewest_telling_samples)
    sentences.push_back(formatted("With only {} samples, the shares are rough.", kernel.samples));
  return sentences;
}

template <class Record>
Column offsets_of(const std::vector<Record>& rows) {
  return column("offset", rows, [](const Record& x) { return formatted("{:#x}", x.offset); });
}

template <class Record>
Column regions_of(const std::vector<Record>& rows) {
  return column("region", rows, [](const Record& x) { return name_of(x.region); }, true);
}

template <class Record, class Count>
Column counts_of(const char* heading, const std::vector<Record>& rows, Count Record::* count) {
  return column(heading, rows, [&](const Record& x) { return std::to_string(x.*count); });
}

void add_loops(Page& page, const KernelStalls& kernel) {
  std::vector<LoopSamples> loops = kernel.loops;
  const auto is_main = [&](const LoopSamples& x) { return x.offset == kernel.main_loop->offset; };
  if (!kernel.main_loop) return;
  std::erase_if(
      loops, [&](const LoopSamples& x) { return !is_main(x) && x.samples * 100 < kernel.samples; });
  Column regions = regions_of(loops);
  for (std::size_t i = 0; i < loops.size(); ++i) {
    if (loops[i].holds_main_loop) regions.cells[i] = is_main(loops[i]) ? "main" : "around";
  }
  page.heading("Loops (--loop OFFSET makes another the main one)");
  page.table({offsets_of(loops), regions, counts_of("depth", loops, &LoopSamples::depth),
              counts_of("instructions", loops, &LoopSamples::instructions),
              counts_of("trips", loops, &LoopSamples::trips),
              column("samples", loops,
                     [&](const LoopSamples& x) { return share(x.samples, kernel.samples); }),
              column("tensor work", loops, [&](const LoopSamples& x) {
                return share(x.tensor_executed, kernel.tensor_executed);
              })});
}

void add_kernel(Page& page, const KernelStalls& kernel) {
  if (kernel.samples == 0) return;
  page.heading(formatted("{} samples of {}", kernel.samples, kernel_name(kernel)));
  page.table(
      {regions_of(kernel.regions),
       column("samples", kernel.regions,
              [&](const RegionSamples& x) { return share(x.samples, kernel.samples); }),
       counts_of("instructions", kernel.regions, &RegionSamples::instructions),
       column(
           "states", kernel.regions,
           [](const RegionSamples& x) { return reasons_cell(x.reasons, x.samples, 3); }, true)});
  add_loops(page, kernel);

  page.heading("Hottest instructions");
  page.table(
      {offsets_of(kernel.hottest), regions_of(kernel.hottest),
       column("samples", kernel.hottest,
              [&](const Hotspot& x) { return share(x.counts.samples, kernel.samples); }),
       column(
           "state", kernel.hottest,
           [](const Hotspot& x) { return reasons_cell(x.counts.reasons, x.counts.samples, 1); },
           true),
       column("instruction", kernel.hottest, statement_of, true)});

  if (kernel.conflicts.empty() || !kernel.shared) {
    page.paragraph();
    page.prose(kernel.shared ? "Shared memory has no bank conflicts."
                             : "Bank conflicts are unknown: " + kernel.shared.reason() + ".");
    return;
  }
  page.heading("Bank conflicts");
  page.table(
      {offsets_of(kernel.conflicts), regions_of(kernel.conflicts),
       column("ways", kernel.conflicts, [](const Hotspot& x) { return ways_of(x.counts.shared); }),
       column(
           "of all wavefronts", kernel.conflicts,
           [&](const Hotspot& x) { return share(x.counts.shared.actual, kernel.shared->actual); }),
       column("instruction", kernel.conflicts, statement_of, true)});
}

void add_glossary(Page& page, std::span<const KernelStalls> kernels) {
  std::map<std::string, const char*> used;
  const auto use = [&](const std::vector<std::string>& reasons) {
    for (const std::string& each : reasons) {
      if (meanings().contains(each)) used[each] = meanings().at(each);
    }
  };
  for (const KernelStalls& kernel : kernels) {
    for (const RegionSamples& x : kernel.regions) use(top_reasons(x.reasons, x.samples, 3));
    for (const Hotspot& x : kernel.hottest) use(top_reasons(x.counts.reasons, x.counts.samples, 1));
  }
  if (!used.empty()) page.heading("In each state, a warp");
  for (const auto& [reason, meaning] : used) page.prose(formatted("{}: {}", reason, meaning), 2);
}

std::vector<Column> sheet_of(const StallProfile& profile) {
  Column kernels{"kernel", {}, true};
  std::vector<RegionSamples> regions;
  for (const KernelStalls& kernel : profile.kernels) {
    regions.insert(regions.end(), kernel.regions.begin(), kernel.regions.end());
    kernels.cells.resize(regions.size(), kernel.name);
  }
  return {kernels, regions_of(regions), counts_of("samples", regions, &RegionSamples::samples),
          counts_of("instructions", regions, &RegionSamples::instructions),
          column(
              "states", regions,
              [](const RegionSamples& x) { return reasons_cell(x.reasons, x.samples, 3); }, true)};
}

}  // namespace

Listing listing_of(const StallProfile& profile) {
  const std::span shown =
      std::span(profile.kernels).first(std::min(profile.kernels.size(), most_kernels_shown));
  std::vector<std::string> summary;
  for (const KernelStalls& kernel : shown)
    std::ranges::copy(summarise(kernel), std::back_inserter(summary));
  std::vector<std::string> others;
  for (const KernelStalls& kernel : std::span(profile.kernels).subspan(shown.size()))
    others.push_back(kernel_name(kernel));
  if (!others.empty())
    summary.push_back("Not shown, until --kernel picks one: " + listed(others) + ".");
  summary.emplace_back(
      "These are shares of warp samples, not of time: warps wait side by side, and one that waits "
      "counts as much as one that works.");

  Listing listing{.title = "Stalls of " + profile.source,
                  .sheet = sheet_of(profile),
                  .json = to_json(profile, summary)};
  for (const std::string& sentence : summary) listing.page.answer(sentence);
  for (const KernelStalls& kernel : shown) add_kernel(listing.page, kernel);
  add_glossary(listing.page, shown);
  return listing;
}

}  // namespace perclock::internal
