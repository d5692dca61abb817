#include "bench/workloads/user/callable.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "bench/device/workload.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

void check_amount(const char* what, std::optional<double> amount, double least, double most) {
  if (!amount || (*amount >= least && *amount <= most)) return;
  throw InputError(formatted("{}={:g}: expected from {:g} to {:g}", what, *amount, least, most));
}

// Named as gemm names its own, so that a callable's operands pair with those.
std::string operand_name(const Array& array, std::size_t index) {
  if (!array.name.empty()) return array.name;
  return index < 26 ? std::string(1, static_cast<char>('a' + index)) : std::to_string(index + 1);
}

std::vector<ArrayView> views_of(const std::vector<Array>& arrays, const char* what,
                                DeviceKind device) {
  std::vector<ArrayView> views;
  for (const Array& array : arrays) {
    try {
      views.emplace_back(device, array);
    } catch (const InputError& error) {
      throw InputError(formatted("{} {}: {}", what, views.size() + 1, error.what()));
    }
  }
  return views;
}

void check_callable(const Callable& callable, DeviceKind device) {
  if (callable.calls.empty() || !std::ranges::all_of(callable.calls, &Call::operator bool)) {
    throw InputError("there is nothing to call");
  }
  if (callable.calls.size() > max_copies) {
    throw InputError(formatted("a case rotates over at most {} callables, and this has {}",
                               max_copies, callable.calls.size()));
  }
  check_amounts(callable.amounts);
  const std::vector<ArrayView> operands = views_of(callable.operands, "operand", device);
  for (const ArrayView& output : views_of(callable.outputs, "output", device)) {
    if (std::ranges::count(operands, output.lowest(), &ArrayView::lowest) == 0) continue;
    throw InputError(
        "an output is an operand too, and poison would destroy it; leave it out of outputs");
  }
}

// Wide integers are indices more often than values, and random ones would point anywhere. A mask
// arrives as bytes of 0 and 1.
bool holds_values(const ArrayView& view) {
  if (view.dtype() != DType::uint8) return !is_integer(view.dtype()) || view.dtype() == DType::int8;
  std::byte bits{};
  view.read([&](std::span<const std::byte> bytes) {
    for (const std::byte each : bytes) bits |= each;
  });
  return bits != std::byte{1};
}

std::vector<OperandRecord> record_operands(const Callable& callable, const Spec* spec,
                                           BufferPool& pool) {
  const auto given = [&](const std::string& key) { return spec != nullptr && spec->has(key); };
  std::set<std::string> used;
  std::vector<OperandRecord> records;
  for (const ArrayView& view : views_of(callable.operands, "operand", pool.device())) {
    const auto index = static_cast<std::uint32_t>(records.size());
    const std::string name = operand_name(callable.operands[index], index);
    const bool own_key = chooses_operands(name) && given(name);
    if (own_key || (given("operands") && holds_values(view))) {
      if (!callable.operands_are_writable) throw InputError("a read-only operand cannot be filled");
      const auto parse = [&](std::string_view text) { return parse_generator(text, view.dtype()); };
      records.push_back(
          pool.refill(view, spec->get(own_key ? name : "operands", "", parse), index));
      used.insert({own_key ? name : "", "operands"});
    } else {
      const bool changed = callable.setup != nullptr;
      records.push_back({.dtype = view.dtype(), .contents = pool.inspect(view, changed)});
    }
    records.back().name = name;
    records.back().address = reinterpret_cast<std::uintptr_t>(view.lowest());
  }
  if (spec == nullptr) return records;
  for (const auto& [key, value] : spec->values()) {
    if (!chooses_operands(key) || used.contains(key)) continue;
    throw InputError(
        formatted("{}={} has no operand to fill; return a perclock.Case with operands other than "
                  "masks and wide integers",
                  key, value));
  }
  return records;
}

class CallableWorkload final : public Workload {
 public:
  CallableWorkload(Callable callable, BufferPool& pool, Description description)
      : callable_(std::move(callable)),
        pool_(pool),
        check_(pool.device(), description, pool.written_arrays(), callable_.check,
               callable_.introspection, views_of(callable_.outputs, "output", pool.device()),
               views_of(callable_.operands, "operand", pool.device())),
        description_(std::move(description)) {}

  const Description& description() const override { return description_; }

  void launch(Stream stream, int copy) override {
    const Call* const stand_in = check_.stand_in_for(copy);
    (stand_in != nullptr ? *stand_in : callable_.calls[copy])(stream);
  }

  void set_up(Stream stream) override {
    if (callable_.enter) callable_.enter();
    if (callable_.setup) callable_.setup(stream);
  }

  void redirected(Stream stream, bool capturing, const std::function<void()>& launches) override {
    if (callable_.enter) callable_.enter();
    if (callable_.redirected) {
      callable_.redirected(stream, capturing, launches);
    } else {
      launches();
    }
  }

  std::uint64_t captured_bytes_in_use() override {
    return callable_.captured_bytes_in_use ? callable_.captured_bytes_in_use() : 0;
  }

  std::shared_ptr<void> borrow_memory(std::size_t bytes) override {
    return callable_.borrow_memory ? callable_.borrow_memory(bytes) : nullptr;
  }

  Check check_calls(int /*copy*/, const CheckedCalls& calls) override { return check_.run(calls); }

  bool keeps_own_stream() const override { return check_.saw_own_stream(); }

  std::vector<OperandContents> reread_operands() override {
    std::vector<OperandContents> contents;
    if (callable_.setup || callable_.cloned) return contents;
    for (const ArrayView& view : views_of(callable_.operands, "operand", pool_.device())) {
      contents.push_back(pool_.inspect_after_timing(view));
    }
    return contents;
  }

 private:
  Callable callable_;
  BufferPool& pool_;
  CallableCheck check_;
  Description description_;
};

}  // namespace

void check_amounts(const Amounts& amounts) {
  check_amount("flops", amounts.flops, 1, 1e30);
  check_amount("bytes", amounts.bytes, 1, 1e15);
  check_amount("units", amounts.units, 1e-9, 1e30);
  if (amounts.accumulate && !amounts.dtype) throw InputError("accumulate needs a dtype beside it");
}

void describe_amounts(const Amounts& amounts, Description& description) {
  description.flops = amounts.flops;
  description.units = amounts.units;
  if (amounts.bytes) description.bytes = std::llround(*amounts.bytes);
  if (amounts.dtype) {
    description.arithmetic = {*amounts.dtype,
                              amounts.accumulate.value_or(usual_accumulator(*amounts.dtype))};
  }
}

Recipe callable_recipe(Callable callable, DeviceKind device) {
  check_callable(callable, device);
  Recipe recipe{.terms = {callable.label}, .is_callable = true};
  recipe.build = [callable = std::move(callable)](BufferPool& pool, Description description) {
    description.code_id = callable.code_id;
    return make_callable_workload(callable, nullptr, pool, std::move(description));
  };
  return recipe;
}

std::unique_ptr<Workload> make_callable_workload(Callable callable, const Spec* spec,
                                                 BufferPool& pool, Description description) {
  check_callable(callable, pool.device());
  description.bytes.reset();
  describe_amounts(callable.amounts, description);
  description.copies = static_cast<int>(callable.calls.size());
  description.user_code = description.user_buffers = true;
  description.cloned = callable.cloned;
  description.bytes_counted = callable.bytes_counted;
  description.has_setup = callable.setup != nullptr;
  // It may be the set-up that gives the operands their values.
  if (callable.setup && !callable.operands.empty()) callable.setup(pool.stream());
  description.operands = record_operands(callable, spec, pool);
  return std::make_unique<CallableWorkload>(std::move(callable), pool, std::move(description));
}

}  // namespace perclock::internal
