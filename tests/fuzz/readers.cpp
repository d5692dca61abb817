// A libFuzzer target for the readers of safetensors, indexes, configs and .npy. scripts/fuzz runs
// it.

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "formats/npy.hpp"
#include "formats/weight_values.hpp"
#include "tools/inspect/inspect.hpp"

namespace perclock::internal {
namespace {

namespace fs = std::filesystem;

template <class Read>
void allowing_refusal(const Read& read) {
  try {
    read();
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): any other failure is a bug
  }
}

void read_everything(const fs::path& path) {
  const Checkpoint checkpoint(path);
  inspect_checkpoint(checkpoint, {.threads = 1});
  allowing_refusal([&] { find_weight(checkpoint, "layer"); });
  for (const Weight& weight : weights_of(checkpoint).known) {
    if (!weight.faults.empty()) continue;
    allowing_refusal([&] {
      if (decode_weight(weight).size() != product(weight.shape)) std::abort();
    });
    allowing_refusal([&] {
      if (load_as_nvfp4(checkpoint, weight, true).codes.size() * 2 != product(weight.shape))
        std::abort();
    });
  }
}

void write(const fs::path& path, std::string_view bytes) { std::ofstream(path) << bytes; }

// A header with no length gets one, and data, so that a change to it need not keep them in step.
std::string with_length(std::string_view header) {
  const std::uint64_t length = header.size();
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file += header;
  for (std::size_t i = 0; i < 1024; ++i) file += static_cast<char>(i * length % 251);
  return file;
}

void fuzz(std::string_view input) {
  const fs::path folder = fs::temp_directory_path() / std::to_string(getpid());
  create_directories(folder);
  write(folder / "shard", input.starts_with('{') ? with_length(input) : input);
  write(folder / "index.json", input);
  allowing_refusal([&] { read_everything(folder / "shard"); });
  QuantConfig config;
  config.add_metadata("_quantization_metadata", std::string(input));
  config.add_metadata("quantization_config", std::string(input));
  config.unsupported_entries_for("model.layers.0.mlp.down_proj", true);
  allowing_refusal([&] { read_everything(folder / "index.json"); });
  allowing_refusal([&] { NpyFile(folder / "shard").values(); });
}

}  // namespace
}  // namespace perclock::internal

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  perclock::internal::fuzz({data, size});
  return 0;
}
