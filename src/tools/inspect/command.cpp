#include "tools/common/command.hpp"

#include <memory>

#include "base/format.hpp"
#include "base/units.hpp"
#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/inspect/inspect.hpp"

namespace perclock::internal {
namespace {

Inspection watched(const Checkpoint& checkpoint, InspectRequest request) {
  catch_stop_signals();
  ProgressLine progress;
  request.stop_requested = stop_signal_caught;
  request.on_progress = [&](std::uint64_t done_bytes, std::uint64_t bytes) {
    progress.update(formatted("read {} of {}", format_si(static_cast<double>(done_bytes), "B", 3),
                              format_si(static_cast<double>(bytes), "B", 3)));
  };
  return inspect_checkpoint(checkpoint, request);
}

ExitCode inspect(const InspectRequest& request, const Invocation& invocation) {
  if (request.path.empty())
    throw InputError("inspect takes a safetensors file, an index or a model's folder");
  const Checkpoint checkpoint(request.path);
  const OutputWriter writer(invocation.outputs,
                            {checkpoint.files().begin(), checkpoint.files().end()});
  const Inspection inspection = watched(checkpoint, request);
  writer.write(listing_of(inspection), inspection.stop);
  return inspection.stop ? exit_code_of(*inspection.stop) : ExitCode::done;
}

void add_inspect_command(CLI::App& app, Invocation& invocation) {
  const auto request = std::make_shared<InspectRequest>();
  CLI::App& command =
      add_command(app, "inspect",
                  "What is in a checkpoint: formats, zeros, sparse patterns, entropy and faults");
  add_words(command, "path", request->path,
            "A safetensors file, an index of shards, or a model's folder");
  add_list_flag(command, "--filter", "PATTERN",
                "Only weights whose names hold this; * and ? are wildcards; repeat it for more",
                request->patterns);
  add_flag(command, "--threads", "N", "Read on this many (default: one for each core)",
           [request](const std::string& text) { request->threads = parse_count(text, 1, 1024); });
  add_output_flags(command, invocation);
  set_footer(command, R"(Examples:
  perclock inspect model
  perclock inspect model/model.safetensors --filter 'mlp.*_proj'
  perclock inspect model --json weights.json --csv weights.csv)");
  set_action(command, invocation, [request, &invocation] { return inspect(*request, invocation); });
}

}  // namespace

Tool inspect_tool() {
  return {add_inspect_command, StoredFormat{inspect_schema, read_inspect_file}};
}

}  // namespace perclock::internal
