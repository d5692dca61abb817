#include "bench/workloads/user/poison.hpp"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

// After the NaN come huge values, which a check that NaNs slip through still notices.
constexpr std::array poisons{usual_poison,    std::byte{0x7B}, std::byte{0xE5},
                             std::byte{0x6E}, std::byte{0xD9}, std::byte{0x71}};

// With so many bits of poison, no element of a random output keeps them all by chance.
constexpr std::size_t telling_bytes = poisons.size();

using ElementMask = std::vector<bool>;  // by element

// The elements of `earlier` that still hold the poison. If it is null, all are searched.
ElementMask still_poisoned(const ArrayView& view, std::byte poison, const ElementMask* earlier) {
  const std::size_t size = bytes_of(view.dtype());
  ElementMask kept(view.elements());
  if (earlier != nullptr && earlier->size() != kept.size()) return {};
  std::size_t element = 0;
  bool any = false;
  view.read([&](std::span<const std::byte> bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += size, ++element) {
      if (bytes[at] != poison || (earlier != nullptr && !(*earlier)[element])) continue;
      if (std::cmp_not_equal(std::ranges::count(bytes.subspan(at, size), poison), size)) continue;
      kept[element] = any = true;
    }
  });
  return any ? kept : ElementMask();
}

std::string describe_unwritten(const std::string& name, const ElementMask& unwritten) {
  const auto count = static_cast<std::size_t>(std::ranges::count(unwritten, true));
  if (count == unwritten.size()) return formatted("it leaves all of {} unwritten", name);
  return formatted("it leaves {} of the {} elements of {} unwritten, from element {} on", count,
                   unwritten.size(), name, std::ranges::find(unwritten, true) - unwritten.begin());
}

// Hands some evenly spread elements to `change`, by their index and their bits.
void change_samples(const ArrayView& view,
                    const std::function<void(std::size_t, std::uint64_t&)>& change) {
  const std::size_t size = bytes_of(view.dtype());
  const std::size_t step = (view.elements() / 4096) | 1U;  // odd, so as to meet every column
  std::size_t first = 0;
  std::size_t next = 0;
  view.write([&](std::span<std::byte> bytes) {
    for (; next < first + bytes.size() / size; next += step) {
      std::byte* const element = &bytes[(next - first) * size];
      std::uint64_t bits = 0;
      std::memcpy(&bits, element, size);
      change(next, bits);
      std::memcpy(element, &bits, size);
    }
    first += bytes.size() / size;
  });
}

void run_then(const std::function<void()>& action, const std::function<void()>& undo) {
  try {
    action();
  } catch (...) {
    undo();
    throw;
  }
  undo();
}

}  // namespace

std::optional<std::string> find_unwritten(const PoisonedCall& call, bool fixed_count) {
  std::vector<std::pair<std::string, ElementMask>> masks;
  std::size_t narrowest = telling_bytes;
  for (std::size_t round = 0; round < 2 || round * narrowest < telling_bytes; ++round) {
    const std::vector<Output> outputs = call(poisons.at(round));
    masks.resize(outputs.size());
    bool any = false;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const ArrayView& view = outputs[i].view;
      narrowest = std::min<std::size_t>(narrowest, bytes_of(view.dtype()));
      ElementMask& its = masks[i].second;
      if (round > 0 && its.empty()) continue;
      masks[i] = {outputs[i].name,
                  still_poisoned(view, poisons.at(round), round > 0 ? &its : nullptr)};
      any |= !its.empty();
    }
    if (!any && !fixed_count) break;
  }
  for (const auto& [name, unwritten] : masks) {
    if (!unwritten.empty()) return describe_unwritten(name, unwritten);
  }
  return std::nullopt;
}

std::vector<Output> written_by(const std::function<void()>& call, std::vector<Output> arrays) {
  std::vector<std::map<std::size_t, std::uint64_t>> changed(arrays.size());
  std::vector<Output> written;
  // Not the same for each, or a copy of a marked input would seem to be the marked output.
  const auto mask = [](std::size_t array) -> std::uint64_t { return 1 + array % 3; };
  const auto mark_and_call = [&] {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const DType dtype = arrays[i].view.dtype();
      change_samples(arrays[i].view, [&](std::size_t element, std::uint64_t& bits) {
        if (std::isfinite(decode(dtype, bits)) && std::isfinite(decode(dtype, bits ^ mask(i))))
          changed[i][element] = bits ^= mask(i);
      });
    }
    call();
  };
  run_then(mark_and_call, [&] {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      bool overwritten = false;
      change_samples(arrays[i].view, [&](std::size_t element, std::uint64_t& bits) {
        const auto mark = changed[i].find(element);
        if (mark == changed[i].end()) return;
        overwritten |= bits != mark->second;
        if (bits == mark->second) bits ^= mask(i);
      });
      if (overwritten) written.push_back(arrays[i]);
    }
  });
  return written;
}

void preserving(const std::vector<Output>& arrays, const std::function<void()>& action) {
  std::vector<std::byte> saved;
  for (const Output& each : arrays) {
    each.view.read([&](std::span<const std::byte> bytes) {
      saved.insert(saved.end(), bytes.begin(), bytes.end());
    });
  }
  run_then(action, [&] {
    const std::byte* next = saved.data();
    for (const Output& each : arrays) {
      each.view.write([&](std::span<std::byte> bytes) {
        std::copy_n(next, bytes.size(), bytes.begin());
        next += bytes.size();
      });
    }
  });
}

// malloc fills with the complement of the low byte, unless the whole value is zero.
PoisonedHeap::PoisonedHeap(std::byte poison) {
  mallopt(M_PERTURB, 0x100 + std::to_integer<int>(~poison));
}

PoisonedHeap::~PoisonedHeap() { mallopt(M_PERTURB, 0); }

}  // namespace perclock::internal
