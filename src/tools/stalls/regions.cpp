#include "tools/stalls/regions.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/format.hpp"
#include "bench/analysis/sass.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t most_hotspots = 8;

bool is_tensor(const Instruction& instruction) {
  const std::string_view mnemonic = mnemonic_of(instruction);
  return mnemonic.substr(0, mnemonic.find('.')).ends_with("MMA");
}

bool is_any_of(const Instruction& instruction, std::span<const std::string_view> opcodes) {
  return std::ranges::any_of(opcodes,
                             [&](std::string_view each) { return has_opcode(instruction, each); });
}

bool uses_shared_memory(const Instruction& instruction) {
  return is_any_of(instruction, name_list("LDS", "STS", "LDSM", "STSM", "ATOMS", "LDGSTS"));
}

// A warp that polls a barrier can make more trips than the loop that it holds up.
bool only_waits(const KernelCapture& kernel, const Loop& loop, const std::vector<Loop>& all) {
  const auto polls = [&](std::size_t i) {
    return is_any_of(kernel.code[i], name_list("SYNCS.PHASECHK", "NANOSLEEP"));
  };
  const auto works = [&](std::size_t i) {
    const Instruction& each = kernel.code[i];
    return is_tensor(each) ||
           is_any_of(each, name_list("SYNCS.ARRIVE", "UTMALDG", "UTMASTG", "UBLKCP", "LDGSTS",
                                     "STS", "STG", "FFMA", "FADD", "FMUL"));
  };
  const auto is_inside = [&](const Loop& other) {
    return std::ranges::includes(loop.body, other.body);
  };
  return std::ranges::any_of(loop.body, polls) && std::ranges::none_of(loop.body, works) &&
         std::ranges::count_if(all, is_inside) == 1;
}

class Locator {
 public:
  explicit Locator(const KernelCapture& kernel) : kernel_(kernel), flow_(kernel.code) {
    const std::vector<Loop> all = flow_.loops();
    std::vector<bool> taken(kernel.code.size());
    for (const Loop& loop : all) {
      OwnWork own;
      bool only_branches = true;
      for (const std::size_t i : loop.body) {
        if (taken[i]) continue;
        taken[i] = true;
        const std::uint64_t executed = kernel.counts[i].executed;
        if (own.all == 0) own.first = i;
        own.all += executed;
        only_branches = only_branches && has_opcode(kernel.code[i], "BRA");
        own.trips = std::max(own.trips, executed);
        if (is_tensor(kernel.code[i])) own.tensor += executed;
      }
      if (own.all == 0 || only_waits(kernel, loop, all)) continue;
      if (only_branches) own = absorb_copies(loop).value_or(own);
      loops_.push_back(loop);
      own_.push_back(own);
    }
  }

  std::size_t loop_count() const { return loops_.size(); }
  std::uint64_t offset_of(std::size_t i) const {
    return kernel_.code[i].address - kernel_.code[0].address;
  }

  std::optional<std::size_t> busiest_loop() const {
    if (loops_.empty()) return std::nullopt;
    const auto busiest = std::ranges::max_element(
        own_, {}, [](const OwnWork& each) { return std::pair(each.tensor, each.all); });
    return busiest - own_.begin();
  }

  std::size_t loop_around(std::uint64_t offset) const {
    const auto found = std::ranges::find_if(loops_, [&](const Loop& loop) {
      return std::ranges::any_of(loop.body, [&](std::size_t i) { return offset_of(i) == offset; });
    });
    if (found == loops_.end())
      throw InputError(formatted("no loop of {} ran through {:#x}", kernel_.name, offset));
    return found - loops_.begin();
  }

  std::vector<Region> regions_against(std::size_t main) const {
    std::vector<std::optional<Region>> known(kernel_.code.size());
    for (const std::size_t i : loops_[main].body) known[i] = Region::loop;
    // A loop in a subroutine has its callers' code before and after it too.
    const std::vector<std::optional<std::size_t>> callers = busiest_callers();
    std::vector<bool> visited(known.size());
    for (std::optional anchor = loops_[main].header; anchor && !visited[*anchor];
         anchor = callers[*anchor]) {
      visited[*anchor] = true;
      mark_around(*anchor, known);
    }
    const Flow::Marks live = flow_.after(0);
    std::vector<Region> regions(known.size(), Region::beside);
    for (std::size_t i = 0; i < regions.size(); ++i) {
      if (const std::optional<Region> region = known[i]) {
        regions[i] = *region;
      } else if (!live[i]) {
        // A subroutine goes with its caller. A warp that drains is seen just past its EXIT.
        regions[i] = regions[callers[i].value_or(i - 1)];
      }
    }
    return regions;
  }

  LoopSamples describe(std::size_t index, std::size_t main,
                       const std::vector<Region>& regions) const {
    const Loop& loop = loops_[index];
    const OwnWork& own = own_[index];
    LoopSamples described{.offset = offset_of(own.first),
                          .instructions = static_cast<int>(loop.body.size()),
                          .depth = static_cast<int>(loops_through(own.first).size()),
                          .holds_main_loop = contains(loop, own_[main].first),
                          .region = regions[own.first],
                          .trips = own.trips};
    for (const std::size_t i : loop.body) {
      described.samples += kernel_.counts[i].samples;
      if (is_tensor(kernel_.code[i])) described.tensor_executed += kernel_.counts[i].executed;
    }
    return described;
  }

 private:
  // What a loop executes outside the loops within it.
  struct OwnWork {
    std::size_t first = 0;
    std::uint64_t trips = 0;
    std::uint64_t tensor = 0;
    std::uint64_t all = 0;
  };

  // A loop that only branches between the loops in it is one loop, of which they are copies.
  std::optional<OwnWork> absorb_copies(const Loop& outer) {
    std::optional<OwnWork> sum;
    std::vector<Loop> copies;
    for (std::size_t index = loops_.size(); index-- > 0;) {
      const OwnWork own = own_[index];
      const auto holds_it = [&](const Loop& loop) { return contains(loop, own.first); };
      if (!holds_it(outer) || std::ranges::any_of(copies, holds_it)) continue;
      const OwnWork so_far = sum.value_or(OwnWork{own.first});
      sum = {std::min(so_far.first, own.first), so_far.trips + own.trips,
             so_far.tensor + own.tensor, so_far.all + own.all};
      copies.push_back(loops_[index]);
      loops_.erase(loops_.begin() + static_cast<std::ptrdiff_t>(index));
      own_.erase(own_.begin() + static_cast<std::ptrdiff_t>(index));
    }
    return sum;
  }

  std::vector<Loop> loops_through(std::size_t instruction) const {
    std::vector<Loop> around;
    std::ranges::copy_if(loops_, std::back_inserter(around),
                         [&](const Loop& loop) { return contains(loop, instruction); });
    return around;
  }

  // One trip of each loop around the anchor is unrolled, so a tile's set-up comes before it.
  void mark_around(std::size_t anchor, std::vector<std::optional<Region>>& regions) const {
    const std::vector<Loop> around = loops_through(anchor);
    const Flow::Marks sooner = flow_.before(anchor, around);
    const Flow::Marks later = flow_.after(anchor, around);
    for (std::size_t i = 0; i < regions.size(); ++i) {
      if (!regions[i] && (sooner[i] || later[i]))
        regions[i] = sooner[i] ? Region::before : Region::after;
    }
  }

  // Of each instruction that lies in a subroutine.
  std::vector<std::optional<std::size_t>> busiest_callers() const {
    std::vector<std::optional<std::size_t>> callers(kernel_.code.size());
    std::vector<std::uint64_t> calls(callers.size());
    for (std::size_t caller = 0; caller < callers.size(); ++caller) {
      for (const std::size_t i : flow_.callee(caller)) {
        if (kernel_.counts[caller].executed <= calls[i]) continue;
        calls[i] = kernel_.counts[caller].executed;
        callers[i] = caller;
      }
    }
    return callers;
  }

  const KernelCapture& kernel_;
  Flow flow_;
  std::vector<Loop> loops_;
  std::vector<OwnWork> own_;
};

std::string with_offsets(const Instruction& instruction, std::uint64_t start) {
  const std::string& text = instruction.text;
  const std::uint64_t target = target_of(instruction).value_or(0);
  if (target == 0 || target < start) return text;
  return formatted("{}{:#x}", text.substr(0, text.rfind("0x")), target - start);
}

template <class Weight>
std::vector<Hotspot> heaviest(std::vector<Hotspot> spots, Weight weight) {
  std::erase_if(spots, [&](const Hotspot& each) { return weight(each.counts) == 0; });
  std::ranges::sort(spots, std::greater(), [&](const Hotspot& each) {
    return std::pair(weight(each.counts), ~each.offset);
  });
  spots.resize(std::min(spots.size(), most_hotspots));
  return spots;
}

// A warp that takes a branch is first seen to issue the next line, and to wait there, although it
// never executes it. So that line's samples in those states go to the branch, as often as it is
// taken.
KernelCapture without_branch_shadows(KernelCapture kernel) {
  for (std::size_t i = 1; i < kernel.code.size(); ++i) {
    InstructionCounts& branch = kernel.counts[i - 1];
    InstructionCounts& next = kernel.counts[i];
    if (!has_opcode(kernel.code[i - 1], "BRA") || next.executed >= branch.executed) continue;
    const double taken =
        1 - static_cast<double>(next.executed) / static_cast<double>(branch.executed);
    for (auto& [reason, samples] : next.reasons) {
      if (reason != "selected" && reason != "wait") continue;
      const std::uint64_t moved = std::llround(taken * static_cast<double>(samples));
      if (moved == 0) continue;
      samples -= moved;
      next.samples -= moved;
      branch.reasons[reason] += moved;
      branch.samples += moved;
    }
    std::erase_if(next.reasons, [](const auto& each) { return each.second == 0; });
  }
  return kernel;
}

}  // namespace

KernelStalls locate_stalls(const KernelCapture& capture, std::optional<std::uint64_t> loop_offset) {
  const KernelCapture kernel = without_branch_shadows(capture);
  const Locator locator(kernel);
  const std::optional<std::size_t> main =
      loop_offset ? locator.loop_around(*loop_offset) : locator.busiest_loop();
  const std::vector<Region> regions =
      main ? locator.regions_against(*main) : std::vector(kernel.code.size(), Region::whole);

  KernelStalls result{.name = kernel.name, .main_loop = Unknown{"no loop ran"}};
  if (main) result.main_loop = locator.describe(*main, *main, regions);
  for (std::size_t i = 0; main && i < locator.loop_count(); ++i)
    result.loops.push_back(locator.describe(i, *main, regions));
  std::ranges::sort(result.loops, {}, &LoopSamples::offset);

  std::map<Region, RegionSamples> totals;
  std::vector<Hotspot> spots;
  Wavefronts shared;
  for (std::size_t i = 0; i < kernel.code.size(); ++i) {
    const InstructionCounts& counts = kernel.counts[i];
    RegionSamples& total = totals.try_emplace(regions[i], RegionSamples{regions[i]}).first->second;
    ++total.instructions;
    total.samples += counts.samples;
    for (const auto& [reason, samples] : counts.reasons) total.reasons[reason] += samples;
    result.samples += counts.samples;
    result.executed += counts.executed;
    if (is_tensor(kernel.code[i])) result.tensor_executed += counts.executed;
    shared.actual += counts.shared.actual;
    shared.ideal += counts.shared.ideal;
    spots.push_back({locator.offset_of(i), with_offsets(kernel.code[i], kernel.code[0].address),
                     regions[i], counts});
  }
  for (const auto& [region, total] : totals) result.regions.push_back(total);
  result.hottest = heaviest(spots, [](const InstructionCounts& each) { return each.samples; });
  result.shared = Unknown{"the capture has no columns of shared-memory wavefronts"};
  // Nsight Compute leaves out a column that would be empty.
  if (kernel.counts_wavefronts || std::ranges::none_of(kernel.code, uses_shared_memory))
    result.shared = shared;
  result.conflicts = heaviest(spots, [](const InstructionCounts& each) {
    return each.shared.actual - std::min(each.shared.actual, each.shared.ideal);
  });
  return result;
}

}  // namespace perclock::internal
