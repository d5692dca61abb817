#include "tools/common/command.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/errors.hpp"
#include "base/format.hpp"
#include "base/stopwatch.hpp"
#include "tools/common/console.hpp"
#include "tools/convert/model_files.hpp"
#include "tools/convert/new_folder.hpp"
#include "tools/convert/shards.hpp"

namespace perclock::internal {
namespace {

std::string size_text(std::uint64_t bytes) { return format_si(static_cast<double>(bytes), "B", 3); }

std::string errors_text(const LayerErrors& errors) {
  std::vector<std::pair<double, std::string>> ranked;
  double sum = 0;
  for (const auto& [layer, error] : errors) {
    ranked.emplace_back(error, layer);
    sum += error;
  }
  std::ranges::sort(ranked, std::greater());
  std::string text = formatted("Weight error: {} on average. The worst:\n",
                               format_percent(sum / static_cast<double>(errors.size())));
  ranked.resize(std::min<std::size_t>(ranked.size(), 3));
  for (const auto& [error, layer] : ranked)
    text += formatted("  {}  {}\n", format_percent(error), printable(layer));
  return text;
}

// One line for each reason, the heaviest first.
std::string left_out_text(const std::vector<LeftOut>& left_out) {
  std::map<std::string, std::vector<const LeftOut*>> by_reason;
  for (const LeftOut& each : left_out) by_reason[each.reason].push_back(&each);
  std::multimap<std::uint64_t, std::string, std::greater<>> lines;
  for (const auto& [reason, members] : by_reason) {
    std::uint64_t bytes = 0;
    for (const LeftOut* const each : members) bytes += each->bytes;
    const std::string more =
        members.size() > 1 ? formatted(" and {} more", members.size() - 1) : "";
    lines.emplace(bytes, formatted("  {}  {}{}: {}\n", size_text(bytes),
                                   printable(members[0]->name), more, reason));
  }
  std::string text = "Left out:\n";
  for (const auto& [bytes, line] : lines) text += line;
  return text;
}

// A log gets a line now and then, where a terminal has one that is redrawn.
class WrittenBytes {
 public:
  explicit WrittenBytes(std::uint64_t total) : total_(total) {}

  void add(std::uint64_t bytes) {
    if (stop_signal_caught()) throw Interrupted();
    done_ += bytes;
    const std::string text = formatted("wrote {} of {}", size_text(done_), size_text(total_));
    line_.update(text);
    if (terminal_width(stderr) || stopwatch_.seconds() < next_line_s_) return;
    std::fputs((text + "\n").c_str(), stderr);
    next_line_s_ += 10;
  }

 private:
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  ProgressLine line_;
  Stopwatch stopwatch_;
  double next_line_s_ = 2;
};

void check_request(const ConvertRequest& request) {
  if (request.source.empty() || request.destination.empty())
    throw InputError("convert takes a model's folder, and a new folder for the result");
  if (!request.target) throw InputError("convert needs --to nvfp4, mxfp4 or bf16");
  if (request.dialect && request.target == WeightFormat::bf16)
    throw InputError("--dialect: only FP4 has dialects");
  if (std::error_code error; !std::filesystem::exists(request.source, error))
    throw InputError(request.source +
                     ": there is no such folder; fetch a hub's model first, with hf download");
  const std::filesystem::path adapter =
      std::filesystem::path(request.source) / "adapter_config.json";
  if (std::error_code error; exists(adapter, error))
    throw InputError(request.source +
                     ": it holds a PEFT adapter; merge that into the model first, or move it out");
}

ExitCode convert(const ConvertRequest& request) {
  check_request(request);
  const Checkpoint checkpoint(request.source);
  if (!checkpoint.in_other_shards("").empty())
    throw InputError(request.source + ": it is one shard of several; give the model's folder");
  const std::filesystem::path source = absolute(checkpoint.files().front()).parent_path();
  const ConvertPlan plan = plan_conversion(checkpoint, request, model_type_in(source));
  std::uint64_t before = 0;
  std::uint64_t after = 0;
  for (const StoredTensor& each : checkpoint.tensors()) before += each.bytes;
  for (const ConvertStep& each : plan.steps) after += each.bytes();

  catch_stop_signals();
  LayerErrors errors;
  std::vector<std::string> left_behind;
  try {
    NewFolder folder(request.destination, after);
    write_model_files(source, folder.path(), plan);
    left_behind = entries_left_behind(checkpoint, folder.path());
    WrittenBytes written(after);
    errors = write_shards(checkpoint, plan, request.shard_bytes, folder.path(),
                          [&](std::uint64_t bytes) { written.add(bytes); });
    folder.publish();
  } catch (const Interrupted&) {
    std::fputs("interrupted; nothing was written\n", stderr);
    return ExitCode::interrupted;
  }

  const bool makes_fp4 = plan.target != WeightFormat::bf16;
  const auto count = std::ranges::count_if(plan.steps, [&](const ConvertStep& x) {
    return makes_fp4 ? x.makes_fp4() : x.action == ConvertStep::Action::to_bf16;
  });
  std::string text = formatted(
      "Wrote {}, with {} weights in {}: {} became {}.\n", printable(request.destination), count,
      makes_fp4 ? formatted("{} ({})", uppercase(name_of(plan.target)), name_of(plan.dialect))
                : "BF16",
      size_text(before), size_text(after));
  if (!errors.empty()) text += errors_text(errors);
  if (!plan.left_out.empty()) text += left_out_text(plan.left_out);
  if (plan.dropped_scales > 0)
    text += formatted(
        "Dropped {} scales of activations or the KV cache, which this checkpoint does not "
        "quantize.\n",
        plan.dropped_scales);
  if (plan.misleads_transformers)
    text += "Do not load it with plain transformers, which would leave some layers random.\n";
  for (const std::string& file : left_behind)
    text += formatted("Not copied: {}\n", printable(file));
  std::fputs(text.c_str(), stdout);
  return ExitCode::done;
}

void add_convert_command(CLI::App& app, Invocation& invocation) {
  const auto request = std::make_shared<ConvertRequest>();
  CLI::App& command =
      add_command(app, "convert", "Write a model's checkpoint in NVFP4 or MXFP4, or back in BF16");
  add_words(command, "source", request->source,
            "A model's folder, with safetensors and config.json");
  add_words(command, "destination", request->destination, "A folder that is new or empty");
  add_flag(command, "--to", "FORMAT", "nvfp4, mxfp4 or bf16", [request](const std::string& text) {
    if (text == "lossless")
      throw InputError(
          "lossless weights are stored as BF16; perclock.from_pretrained packs them as it loads");
    if (std::ranges::count(name_list("nvfp4", "mxfp4", "bf16"), lowercase(text)) == 0)
      throw InputError("expected nvfp4, mxfp4 or bf16");
    request->target = parse_name<WeightFormat>("format", text);
  });
  add_flag(command, "--dialect", "NAME", "compressed-tensors (the usual default) or modelopt",
           [request](const std::string& text) {
             request->dialect = parse_name<Dialect>("dialect", text);
           });
  add_list_flag(command, "--skip", "PATTERN",
                "Also leave out these layers; * and ? are wildcards; repeat it for more",
                request->skip);
  add_flag(command, "--shard-size", "BYTES", "The most in one file (default 5GB)",
           [request](const std::string& text) { request->shard_bytes = parse_bytes(text); });
  set_footer(command, R"(Examples:
  perclock convert llama llama-bf16 --to bf16
  perclock convert llama-bf16 llama-nvfp4 --to nvfp4
  perclock convert llama-bf16 llama-mixed --to nvfp4 --dialect modelopt --skip mlp.down_proj)");
  set_action(command, invocation, [request] { return convert(*request); });
}

}  // namespace

Tool convert_tool() { return {add_convert_command}; }

}  // namespace perclock::internal
