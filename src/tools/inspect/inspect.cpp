#include "tools/inspect/inspect.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <set>

#include "base/format.hpp"
#include "base/parallel.hpp"
#include "base/units.hpp"
#include "formats/lossless/packed_size.hpp"
#include "formats/scale_faults.hpp"
#include "formats/weight_layout.hpp"
#include "tools/inspect/census.hpp"

namespace perclock::internal {
namespace {

constexpr std::uint64_t piece_bytes = std::uint64_t{8} << 20U;  // what a thread takes at a time
constexpr std::size_t buffer_bytes = std::size_t{1} << 17U;     // it stays in a core's cache

WeightFacts facts_of(const Weight& weight, const Census& census, const lossless::PackedSize& size) {
  WeightFacts facts = census.facts(weight.columns());
  facts.name = weight.name;
  facts.format = name_of(weight.format);
  facts.shape = weight.shape;
  facts.packed_bytes = size.bytes();
  facts.packed_share = size.share();
  facts.faults = weight.faults;
  std::ranges::move(scale_faults(weight), std::back_inserter(facts.faults));
  if (const std::uint64_t count = census.not_finite(); count > 0)
    facts.faults.push_back(
        formatted("it has NaN or infinite values: {} of {}", count, facts.elements));
  return facts;
}

// Pieces are handed out in order, so only about one weight a thread has counts in memory.
class Survey {
 public:
  explicit Survey(const std::vector<Weight>& weights) : weights_(weights), states_(weights.size()) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::uint64_t bytes = weights[i].codes->bytes;
      states_[i].size = std::make_unique<lossless::PackedSize>(weights[i]);
      const std::uint64_t step = step_bytes(weights[i], *states_[i].size);
      const std::uint64_t length = round_up(piece_bytes, step);
      states_[i].pieces_left = std::max<std::uint64_t>(divide_up(bytes, length), 1);
      for (std::uint64_t piece = 0; piece < states_[i].pieces_left; ++piece)
        pieces_.push_back({i, piece * length, std::min((piece + 1) * length, bytes)});
      bytes_ += bytes;
    }
  }

  void work() {
    std::vector<std::uint8_t> buffer;
    try {
      for (std::size_t i = next_++; i < pieces_.size(); i = next_++) count(pieces_[i], buffer);
    } catch (...) {
      stop();
      throw;
    }
  }

  void stop() { next_ = pieces_.size(); }
  std::size_t pieces() const { return pieces_.size(); }
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t done_bytes() const { return done_bytes_; }

  std::vector<WeightFacts> finished() && {
    std::vector<WeightFacts> all;
    all.reserve(states_.size());
    for (State& state : states_) {
      if (const auto facts = std::move(state.facts)) all.push_back(std::move(*facts));
    }
    return all;
  }

 private:
  struct Piece {
    std::size_t weight;
    std::uint64_t first;
    std::uint64_t end;
  };

  struct State {
    std::mutex mutex;
    std::uint64_t pieces_left = 0;
    std::unique_ptr<Census> so_far;
    std::unique_ptr<lossless::PackedSize> size;
    std::unique_ptr<WeightFacts> facts;
  };

  static std::uint64_t step_bytes(const Weight& weight, const lossless::PackedSize& size) {
    if (weight.is_transposed) return std::max<std::uint64_t>(matrix_bytes(weight), 1);
    const std::uint64_t panel = size.panel_bytes().value_or(buffer_bytes);
    return round_up(buffer_bytes, panel);
  }

  void count(const Piece& piece, std::vector<std::uint8_t>& buffer) {
    State& state = states_[piece.weight];
    const Weight& weight = weights_[piece.weight];
    buffer.resize(step_bytes(weight, *state.size));
    const BinaryFile file(*weight.codes->file);
    auto census = std::make_unique<Census>(weight.element);
    for (std::uint64_t at = piece.first; at < piece.end; at += buffer.size()) {
      const std::span bytes = std::span(buffer).first(std::min(buffer.size(), piece.end - at));
      read_along_k(weight, file, at, bytes);  // no count depends on the order of nibbles
      census->add(bytes);
      state.size->add(bytes);
    }
    done_bytes_ += piece.end - piece.first;

    const std::scoped_lock lock(state.mutex);
    if (const auto before = std::move(state.so_far)) census->add(*before);
    if (--state.pieces_left > 0) {
      state.so_far = std::move(census);
    } else {
      state.facts = std::make_unique<WeightFacts>(facts_of(weight, *census, *state.size));
      state.size.reset();
    }
  }

  const std::vector<Weight>& weights_;
  std::vector<State> states_;
  std::vector<Piece> pieces_;
  std::uint64_t bytes_ = 0;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::uint64_t> done_bytes_ = 0;
};

bool holds(const std::string& name, const std::string& pattern) {
  return name.find(pattern) != std::string::npos ||
         fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
}

Weights chosen_weights(const Checkpoint& checkpoint, const std::vector<std::string>& patterns) {
  std::set<std::string> matched;
  std::string example;
  Weights weights = weights_of(checkpoint, [&](const std::string& name) {
    bool is_chosen = patterns.empty();
    for (const std::string& pattern : patterns) {
      if (!holds(name, pattern)) continue;
      matched.insert(pattern);
      is_chosen = true;
    }
    example = name;
    return is_chosen;
  });
  for (const std::string& pattern : patterns) {
    if (matched.contains(pattern)) continue;
    throw InputError("no weight's name holds " + pattern +
                     (example.empty() ? "" : "; one is " + in_quotes(example)));
  }
  return weights;
}

}  // namespace

Inspection inspect_checkpoint(const Checkpoint& checkpoint, const InspectRequest& request) {
  const Weights weights = chosen_weights(checkpoint, request.patterns);
  Survey survey(weights.known);
  std::vector<std::future<void>> workers(
      std::min(request.threads > 0 ? request.threads : usable_cores(), survey.pieces()));
  for (auto& worker : workers) worker = std::async(std::launch::async, [&] { survey.work(); });
  for (auto& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
      request.on_progress(survey.done_bytes(), survey.bytes());
      if (request.stop_requested()) survey.stop();
    }
    worker.get();
  }

  Inspection result{.path = request.path,
                    .files = {checkpoint.files().begin(), checkpoint.files().end()},
                    .files_left_out = checkpoint.files_left_out(),
                    .patterns = request.patterns,
                    .tensors = std::move(survey).finished(),
                    .skipped = weights.skipped};
  result.total = total_of(result.tensors);
  if (result.tensors.size() < weights.known.size()) {
    result.stop =
        Stop{Stop::Cause::interrupted, formatted("interrupted after {} of {} weights",
                                                 result.tensors.size(), weights.known.size())};
  }
  return result;
}

}  // namespace perclock::internal
