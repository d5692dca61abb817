#include "bench/workloads/user/plugin.hpp"

#include <exception>
#include <memory>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/workloads/user/callable.hpp"
#include "bench/workloads/user/callable_check.hpp"
#include "bench/workloads/user/plugin_library.hpp"
#include "bench/workloads/user/script.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

std::uint32_t flag_of(DeviceKind device) {
  return device == DeviceKind::cuda ? PERCLOCK_ON_CUDA : PERCLOCK_ON_HOST;
}

// Answers the plug-in's set_up, and takes down what it asks for.
class SetupDialogue : public PerclockSetup {
 public:
  SetupDialogue(const Spec& spec, DeviceKind kind)
      : PerclockSetup{.device = flag_of(kind), .option = on_option, .add_input = on_input},
        spec_(spec),
        values_(spec.values()) {}

  // Throws what could not be thrown through the plug-in's C.
  BufferNeeds needs() const {
    if (failure_) std::rethrow_exception(failure_);
    if (inputs_.empty() && spec_.has("operands") && !known_keys_.contains("operands")) {
      throw InputError("it asks for no input, so there are no operands to fill");
    }
    spec_.allow_only({known_keys_.begin(), known_keys_.end()});
    if (output_bytes > most_array_elements) throw InputError("its output has more than 2^48 bytes");
    return {inputs_, output_bytes};
  }

  Amounts amounts() const {
    const auto amount = [](double x) { return x != 0 ? std::optional(x) : std::nullopt; };
    const auto type = [](const char* name) {
      return name != nullptr ? std::optional(parse_name<DType>("type", name)) : std::nullopt;
    };
    const Amounts result{amount(flops), amount(bytes), amount(units), type(dtype),
                         type(accumulate)};
    check_amounts(result);
    return result;
  }

 private:
  static const char* on_option(PerclockSetup* setup, const char* key) noexcept {
    if (key == nullptr) return nullptr;
    auto& self = *static_cast<SetupDialogue*>(setup);
    try {
      const auto found = self.values_.find(*self.known_keys_.insert(lowercase(key)).first);
      return found != self.values_.end() ? found->second.c_str() : nullptr;
    } catch (...) {
      self.failure_ = std::current_exception();
      return nullptr;
    }
  }

  static void on_input(PerclockSetup* setup, const char* name, const char* type,
                       std::uint64_t elements) noexcept {
    auto& self = *static_cast<SetupDialogue*>(setup);
    try {
      if (name == nullptr || type == nullptr || elements == 0 || elements > most_array_elements) {
        throw InputError("an input needs a name, a type, and from 1 to 2^48 elements");
      }
      self.add(lowercase(name), parse_name<DType>("type", type), elements);
    } catch (...) {
      self.failure_ = std::current_exception();
    }
  }

  void add(const std::string& name, DType type, std::uint64_t elements) {
    known_keys_.insert({name, "operands"});
    const auto parse = [&](std::string_view text) { return parse_generator(text, type); };
    inputs_.push_back(
        {name, spec_.get(spec_.has(name) ? name : "operands", "normal", parse), type, elements});
  }

  const Spec& spec_;
  std::map<std::string, std::string> values_;
  std::set<std::string> known_keys_{"path"};
  std::vector<BufferNeeds::Input> inputs_;
  std::exception_ptr failure_;
};

// A plug-in that has been set up, until it is torn down.
class Instance {
 public:
  Instance(const PerclockPlugin& plugin, SetupDialogue& dialogue) : plugin_(plugin) {
    if (plugin.set_up == nullptr) return;
    if (const char* const error = plugin.set_up(&dialogue, &state_)) {
      throw InputError(formatted("its set_up failed: {}", error));
    }
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    if (plugin_.tear_down != nullptr) plugin_.tear_down(state_);
  }

  const PerclockPlugin& plugin() const { return plugin_; }
  void* state() const { return state_; }

 private:
  const PerclockPlugin& plugin_;
  void* state_ = nullptr;
};

// A plug-in that asks for no input may have its own, which only a flush can make cold.
Buffers buffers_for(const SetupDialogue& dialogue, BufferPool& pool, Description& description) {
  const BufferNeeds needs = dialogue.needs();
  const Amounts amounts = dialogue.amounts();
  description.user_code = true;
  description.user_buffers = needs.inputs.empty();
  description.bytes.reset();
  Buffers buffers = description.user_buffers ? Buffers{.output = pool.scratch(needs.output_bytes)}
                                             : pool.supply(needs, description);
  describe_amounts(amounts, description);
  return buffers;
}

class PluginWorkload final : public Workload {
 public:
  PluginWorkload(const PerclockPlugin& plugin, SetupDialogue dialogue, BufferPool& pool,
                 Description description)
      : instance_(plugin, dialogue),
        description_(std::move(description)),
        buffers_(buffers_for(dialogue, pool, description_)),
        device_(pool.device()),
        output_bytes_(static_cast<std::int64_t>(dialogue.output_bytes)) {
    for (int copy = 0; copy < description_.copies; ++copy) {
      for (const Buffer& input : buffers_.inputs) inputs_.push_back(input.data(copy));
    }
  }

  const Description& description() const override { return description_; }

  void launch(Stream stream, int copy) override {
    const PerclockBuffers buffers = buffers_of(copy);
    if (const char* const error = instance_.plugin().launch(instance_.state(), &buffers, stream)) {
      throw DeviceError(formatted("the launch of {} failed: {}", description_.workload, error));
    }
  }

  Check check_calls(int copy, const CheckedCalls& calls) override {
    const PerclockBuffers buffers = buffers_of(copy);
    const auto judge = instance_.plugin().check;
    std::vector<Output> outputs;
    if (output_bytes_ > 0)
      outputs = {{"the output", {device_, {buffers.output, DType::uint8, {output_bytes_}}}}};

    std::optional<std::string> fault;
    const auto call = [&](std::byte poison) {
      for (const Output& output : outputs) output.view.fill(poison);
      calls.make(copy);
      if (judge != nullptr && poison == usual_poison) {
        if (const char* const said = judge(instance_.state(), &buffers)) fault = said;
      }
      return outputs;
    };
    const std::optional<std::string> unwritten = find_unwritten(call, calls.fixed_count);
    if (judge == nullptr)
      return outputs.empty() ? Check{} : check_by_user(unwritten, Checked::written);
    return check_by_user(fault ? fault : unwritten,
                         outputs.empty() ? Checked::unpoisoned : Checked::values);
  }

 private:
  PerclockBuffers buffers_of(int copy) const {
    return {inputs_.data() + copy * buffers_.inputs.size(), buffers_.output.data(copy)};
  }

  Instance instance_;
  Description description_;
  Buffers buffers_;
  DeviceKind device_;
  std::int64_t output_bytes_;
  std::vector<const void*> inputs_;  // those of each copy in turn
};

}  // namespace

Recipe plugin_recipe(const Spec& spec, const RecipeTarget& /*target*/) {
  if (!spec.has("path")) throw InputError("so needs a path, as in so,path=kernel.so");
  const std::string path = spec.get("path", "", existing_file);
  return {.terms = terms_of(spec), .build = [=](BufferPool& pool, Description description) {
            const PerclockPlugin& plugin = load_plugin(path);
            if ((plugin.devices & flag_of(pool.device())) == 0) {
              throw InputError(pool.device() == DeviceKind::host
                                   ? "the plug-in does not run on the host"
                                   : "the plug-in does not run on a GPU; choose the host");
            }
            return std::make_unique<PluginWorkload>(plugin, SetupDialogue(spec, pool.device()),
                                                    pool, std::move(description));
          }};
}

}  // namespace perclock::internal
