#include "bench/analysis/sass.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>

#include "base/text.hpp"

namespace perclock::internal {
namespace {

using Edges = std::vector<std::vector<std::size_t>>;

// Without its predicate.
std::string_view statement_of(const Instruction& instruction) {
  const std::string_view text = trimmed(instruction.text);
  return text.starts_with('@') ? trimmed(text.substr(std::min(text.find(' '), text.size()))) : text;
}

// A branch can also take its condition as an operand.
bool is_conditional(const Instruction& instruction) {
  const std::string_view text = trimmed(instruction.text);
  if (text.starts_with('@')) return !text.starts_with("@PT ");
  if (has_opcode(instruction, "EXIT")) return text.find(' ') != std::string::npos;
  return has_opcode(instruction, "BRA") && text.find(',') != std::string::npos;
}

template <class MayStep>
Flow::Marks reach(const Edges& edges, std::vector<std::size_t> pending, MayStep may_step) {
  Flow::Marks seen(edges.size());
  for (const std::size_t start : pending) seen[start] = true;
  while (!pending.empty()) {
    const std::size_t from = pending.back();
    pending.pop_back();
    for (const std::size_t to : edges[from]) {
      if (seen[to] || !may_step(from, to)) continue;
      seen[to] = true;
      pending.push_back(to);
    }
  }
  return seen;
}

std::vector<std::size_t> indices_of(const Flow::Marks& marks) {
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    if (marks[i]) indices.push_back(i);
  }
  return indices;
}

bool starts_a_trip(std::span<const Loop> loops, std::size_t from, std::size_t to) {
  return std::ranges::any_of(
      loops, [&](const Loop& loop) { return loop.header == to && contains(loop, from); });
}

}  // namespace

std::string_view mnemonic_of(const Instruction& instruction) {
  const std::string_view statement = statement_of(instruction);
  return statement.substr(0, statement.find(' '));
}

bool has_opcode(const Instruction& instruction, std::string_view opcode) {
  const std::string_view mnemonic = mnemonic_of(instruction);
  return mnemonic.starts_with(opcode) &&
         (mnemonic.size() == opcode.size() || mnemonic[opcode.size()] == '.');
}

std::optional<std::uint64_t> target_of(const Instruction& instruction) {
  if (!has_opcode(instruction, "BRA") && !has_opcode(instruction, "CALL")) return std::nullopt;
  const std::string& text = instruction.text;
  const std::size_t start = text.rfind("0x");
  if (start == std::string::npos) return std::nullopt;
  std::uint64_t address = 0;
  std::from_chars(text.data() + start + 2, text.data() + text.size(), address, 16);
  return address;
}

bool contains(const Loop& loop, std::size_t instruction) {
  return std::ranges::binary_search(loop.body, instruction);
}

Flow::Flow(std::span<const Instruction> code)
    : next_(code.size()), previous_(code.size()), calls_(code.size()), may_end_(code.size()) {
  std::map<std::optional<std::uint64_t>, std::size_t> by_address;
  for (std::size_t i = 0; i < code.size(); ++i) by_address[code[i].address] = i;

  std::vector<std::size_t> indirect;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const auto is = [&](std::string_view opcode) { return has_opcode(code[i], opcode); };
    const auto target = by_address.find(target_of(code[i]));
    const bool has_target = target != by_address.end();
    if (is("BRA") && has_target) link(i, target->second);
    if (is("BRA") && !has_target) is_whole_ = false;
    if (is("CALL") && has_target) calls_[i] = target->second;
    const bool is_indirect = is("BRX") || is("BRXU") || is("JMX");
    if (is_indirect) indirect.push_back(i);
    may_end_[i] = is("EXIT") || is("RET");
    const bool leaves = is("BRA") || may_end_[i] || is_indirect;
    if (leaves && !is_conditional(code[i])) continue;
    if (i + 1 < code.size()) link(i, i + 1);
    if (i + 1 == code.size()) is_whole_ = is_whole_ && is("NOP") && !after(0)[i];
  }

  sort_out_calls(code);
  link_switches(indirect);
}

void Flow::link(std::size_t from, std::size_t to) {
  next_[from].push_back(to);
  previous_[to].push_back(from);
}

// On sm_80 a far jump is spelt as a call, which never returns.
void Flow::sort_out_calls(std::span<const Instruction> code) {
  for (std::size_t i = 0; i < code.size(); ++i) {
    const std::optional<std::size_t> target = calls_[i];
    if (!target || is_entry(*target)) continue;
    if (std::ranges::any_of(callee(i), [&](std::size_t j) { return has_opcode(code[j], "RET"); })) {
      entries_.push_back(*target);
    } else {
      link(i, *target);
      calls_[i].reset();
    }
  }
}

// The table of a switch is not in the listing, so it may lead to any later code that nothing else
// leads to.
void Flow::link_switches(const std::vector<std::size_t>& indirect) {
  std::size_t source = 0;
  for (std::size_t i = 1; i < next_.size() && !indirect.empty(); ++i) {
    while (source + 1 < indirect.size() && indirect[source + 1] < i) ++source;
    if (indirect[source] < i && previous_[i].empty() && !is_entry(i)) link(indirect[source], i);
  }
}

bool Flow::is_entry(std::size_t instruction) const {
  return std::ranges::count(entries_, instruction) > 0;
}

std::vector<Loop> Flow::loops() const {
  const Marks live = reach(next_, entries_, [](std::size_t, std::size_t) { return true; });
  std::vector<Loop> loops;
  for (std::size_t header = 0; header < next_.size(); ++header) {
    if (!live[header] || previous_[header].size() < (is_entry(header) ? 1U : 2U)) continue;
    std::vector<std::size_t> others = entries_;
    std::erase(others, header);
    const Marks bypassing =
        reach(next_, others, [&](std::size_t, std::size_t to) { return to != header; });
    std::vector<std::size_t> latches = previous_[header];
    std::erase_if(latches, [&](std::size_t from) { return bypassing[from] || !live[from]; });
    if (latches.empty()) continue;
    loops.push_back(
        {header, indices_of(reach(previous_, latches, [&](std::size_t from, std::size_t to) {
           return from != header && live[to];
         }))});
    while (std::optional<Loop> inner = loop_within(loops.back()))
      loops.push_back(*std::move(inner));
  }
  std::ranges::sort(loops, {},
                    [](const Loop& loop) { return std::pair(loop.body.size(), loop.header); });
  return loops;
}

std::optional<Loop> Flow::loop_within(const Loop& loop) const {
  const auto stays = [&](std::size_t i) {
    const auto is_inside = [&](std::size_t next) { return contains(loop, next); };
    return is_inside(i) && !may_end_[i] && std::ranges::all_of(next_[i], is_inside);
  };
  if (!stays(loop.header)) return std::nullopt;
  const auto step = [&](std::size_t /*from*/, std::size_t to) { return stays(to); };
  Marks on_a_cycle = reach(next_, {loop.header}, step);
  const Marks leads_back = reach(previous_, {loop.header}, step);
  for (const std::size_t i : loop.body) on_a_cycle[i] = on_a_cycle[i] && leads_back[i];
  Loop inner{loop.header, indices_of(on_a_cycle)};
  if (inner.body.size() == 1 || inner.body == loop.body) return std::nullopt;
  return inner;
}

Flow::Marks Flow::after(std::size_t start, std::span<const Loop> cut) const {
  return reach(next_, {start},
               [&](std::size_t from, std::size_t to) { return !starts_a_trip(cut, from, to); });
}

Flow::Marks Flow::before(std::size_t start, std::span<const Loop> cut) const {
  return reach(previous_, {start}, [&](std::size_t later, std::size_t sooner) {
    return !starts_a_trip(cut, sooner, later);
  });
}

std::vector<std::size_t> Flow::callee(std::size_t instruction) const {
  const std::optional<std::size_t> entry = calls_[instruction];
  return entry ? indices_of(after(*entry)) : std::vector<std::size_t>{};
}

}  // namespace perclock::internal
