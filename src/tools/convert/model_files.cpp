#include "tools/convert/model_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/format.hpp"
#include "base/json_walk.hpp"

namespace perclock::internal {
namespace {

namespace fs = std::filesystem;
using Config = nlohmann::ordered_json;

// Python writes these words for numbers. Integers stand in for them while the config is parsed.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> stand_ins{
    {{"Infinity", "918273645546372819"}, {"NaN", "918273645546372820"}}};

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
}

Config read_model_config(const fs::path& source) {
  const fs::path path = source / "config.json";
  if (std::error_code error; !exists(path, error))
    throw InputError(
        source.string() +
        ": it has no config.json, without which no engine could tell what the weights are");
  std::string text = read_input(path, 50'000'000);
  for (const auto& [word, number] : stand_ins) replace_all(text, word, number);
  try {
    walk_json(text, [](JsonPath /*path*/, const JsonValue& /*value*/) {});  // limits the depth
  } catch (const InputError& error) {
    throw InputError(formatted("{}: {}", path.string(), error.what()));
  }
  Config config = Config::parse(text);
  if (!config.is_object()) throw InputError(path.string() + ": it is no JSON object");
  return config;
}

void describe_as_unquantized(Config& config, WeightFormat target) {
  for (const char* const key : {"quantization_config", "compression_config", "quantization"})
    config.erase(key);
  for (const char* const key : {"dtype", "torch_dtype"}) {
    if (target == WeightFormat::bf16 && config.contains(key)) config[key] = "bfloat16";
  }
}

bool holds_weights(const fs::path& file) {
  constexpr auto endings =
      name_list(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx",
                ".onnx_data", ".ot", ".tflite", ".npz", ".mlmodel");
  const std::string name = lowercase(file.filename().string());
  return name.find(".index.") != std::string::npos ||
         std::ranges::any_of(endings, [&](auto x) { return name.ends_with(x); });
}

void copy_plain_files(const fs::path& from, const fs::path& to, const auto& is_left_out) {
  for (const fs::path& file : fs::directory_iterator(from)) {
    if (!is_regular_file(file) || file.filename().string().starts_with('.') ||
        holds_weights(file) || is_left_out(file))
      continue;
    create_directories(to);
    copy_file(file, to / file.filename());
    permissions(to / file.filename(), fs::perms::owner_write, fs::perm_options::add);
  }
}

}  // namespace

std::string model_type_in(const fs::path& source) {
  const Config type = read_model_config(source)["model_type"];
  return type.is_string() ? type.get<std::string>() : "";
}

void write_model_files(const fs::path& source, const fs::path& folder, const ConvertPlan& plan) {
  copy_plain_files(source, folder, [](const fs::path& file) {
    return file.filename() == "config.json" || file.filename() == "hf_quant_config.json";
  });
  for (const char* const name : {"additional_chat_templates", "1_Pooling"}) {
    if (is_directory(source / name))
      copy_plain_files(source / name, folder / name,
                       [](const fs::path& /*file*/) { return false; });
  }

  Config config = read_model_config(source);
  describe_as_unquantized(config, plan.target);
  if (config.contains("text_config") && config["text_config"].is_object())
    describe_as_unquantized(config["text_config"], plan.target);
  config.erase("transformers_weights");
  if (plan.target != WeightFormat::bf16) {
    const ExportConfig exported =
        export_config(plan.dialect, plan.target, plan.ignored, plan.has_input_scales);
    config["quantization_config"] = Config::parse(exported.quantization_config);
    if (!exported.hf_quant_config.empty())
      write_atomically(folder / "hf_quant_config.json", exported.hf_quant_config);
  }
  std::string text = config.dump(2) + "\n";
  for (const auto& [word, number] : stand_ins) replace_all(text, number, word);
  write_atomically(folder / "config.json", text);
}

std::vector<std::string> entries_left_behind(const Checkpoint& checkpoint, const fs::path& folder) {
  std::vector<std::string> names;
  const fs::path source = absolute(checkpoint.files().front()).parent_path();
  for (const fs::path& entry : fs::directory_iterator(source)) {
    const std::string name = entry.filename();
    const bool is_read =
        name.ends_with("safetensors.index.json") || name == "hf_quant_config.json" ||
        std::ranges::any_of(checkpoint.files(),
                            [&](const fs::path& x) { return x.filename() == name; });
    if (!is_read && !name.starts_with('.') && !exists(folder / name)) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace perclock::internal
