#include "formats/checkpoint.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <set>

#include "base/format.hpp"
#include "base/json_walk.hpp"
#include "base/text.hpp"
#include "formats/safetensors.hpp"

namespace perclock::internal {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code error;
  return is_directory(path, error);
}

// By name. Hidden ones are left out, such as those that macOS puts beside each file.
std::vector<fs::path> entries_of(const fs::path& folder, std::string_view ending = "") {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator();
       each.increment(error)) {
    const std::string name = each->path().filename().string();
    if (lowercase(name).ends_with(ending) && !name.starts_with('.'))
      entries.push_back(each->path());
  }
  if (error) throw InputError(folder.string() + ": " + error.message());
  std::ranges::sort(entries);
  return entries;
}

// By its text alone: in Hugging Face's cache every file is a link that leads out of its folder.
bool stays_inside(const fs::path& name) {
  return !name.empty() && name.is_relative() && std::ranges::count(name, "..") == 0 &&
         name.native().find('\0') == std::string::npos;
}

// In Hugging Face's cache, refs/main names the snapshot in use.
fs::path snapshot_of(const fs::path& model) {
  if (std::error_code error; exists(model / "refs/main", error)) {
    const std::string name(trimmed(BinaryFile(model / "refs/main").text(0, 256)));
    if (stays_inside(name) && is_folder(model / "snapshots" / name))
      return model / "snapshots" / name;
  }
  const std::vector<fs::path> snapshots = entries_of(model / "snapshots");
  if (snapshots.size() == 1) return snapshots[0];
  throw InputError(formatted("{}: it has {} snapshots, and refs/main names none; give one's folder",
                             model.string(), snapshots.size()));
}

// As in model-00001-of-00003.safetensors.
const std::regex& shard_pattern() {
  static const std::regex shard(R"((.*)-(\d{5})(-of-(\d{5})\.safetensors))");
  return shard;
}

// Their names show that one is missing, even with no index.
void require_every_shard(const std::vector<fs::path>& files) {
  std::map<std::string, std::pair<int, int>> found_and_wanted;
  for (const fs::path& file : files) {
    const std::string name = file.filename().string();
    if (std::smatch part; std::regex_match(name, part, shard_pattern())) {
      auto& [found, wanted] = found_and_wanted[part.str(1) + "-*" + part.str(3)];
      ++found;
      wanted = std::stoi(part.str(4));
    }
  }
  for (const auto& [pattern, counts] : found_and_wanted) {
    if (counts.first >= counts.second) continue;
    throw InputError(formatted("{}: a shard is missing: there are {} of {}; download the rest",
                               (files[0].parent_path() / pattern).string(), counts.first,
                               counts.second));
  }
}

// One index, or safetensors files.
std::vector<fs::path> files_in(const fs::path& folder) {
  for (const char* const usual : {"model.safetensors.index.json", "model.safetensors"}) {
    if (std::error_code error; exists(fs::symlink_status(folder / usual, error)))
      return {folder / usual};
  }
  std::vector<fs::path> files = entries_of(folder, ".safetensors.index.json");
  if (files.size() > 1) throw InputError(folder.string() + ": it has several indexes; name one");
  if (files.empty()) files = entries_of(folder, ".safetensors");
  require_every_shard(files);
  if (!files.empty()) return files;
  for (const char* const ending : {".gguf", ".bin", ".pt", ".pth", ".ckpt"}) {
    for (const fs::path& other : entries_of(folder, ending)) refuse_foreign(BinaryFile(other));
  }
  throw InputError(folder.string() + ": it holds no .safetensors file");
}

// The names of the tensors in each shard.
std::map<std::string, std::vector<std::string>> read_index(const BinaryFile& file) {
  refuse_foreign(file);
  if (file.size() > most_header_bytes) throw file.refusal("an index may have at most 100 MB");
  const std::string text = file.text(0, file.size());
  std::map<std::string, std::vector<std::string>> shards;
  try {
    walk_json(text, [&](JsonPath path, const JsonValue& value) {
      if (path.size() != 2 || path[0] != "weight_map") return;
      const auto* const shard = std::get_if<std::string>(&value);
      if (shard == nullptr) throw InputError("it names no file for " + in_quotes(path[1]));
      if (!stays_inside(*shard))
        throw InputError("it points outside its folder, to " + in_quotes(printable(*shard)));
      shards[*shard].push_back(path[1]);
    });
  } catch (const InputError& error) {
    throw file.refusal(error.what());
  }
  if (shards.empty()) throw file.refusal("it is no index of shards: it has no weight_map");
  return shards;
}

// Where the index of a shard would be.
fs::path index_beside(const fs::path& file) {
  const std::string name = file.filename().string();
  std::smatch part;
  const std::string model = std::regex_match(name, part, shard_pattern()) ? part.str(1) : "model";
  return file.parent_path() / (model + ".safetensors.index.json");
}

template <class Item, class Name>
std::span<const Item> with_prefix(const std::vector<Item>& sorted, std::string_view prefix,
                                  Name name_of_item) {
  return std::ranges::equal_range(sorted, prefix, {}, [&](const Item& each) {
    return std::string_view(std::invoke(name_of_item, each)).substr(0, prefix.size());
  });
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path) {
  std::vector<fs::path> files{path};
  if (is_folder(path)) files = files_in(is_folder(path / "snapshots") ? snapshot_of(path) : path);
  for (const fs::path& file : files) {
    if (lowercase(file.extension().string()) == ".json") {
      add_index(file);
    } else if (is_folder(path)) {
      add_file(file);
    } else {
      add_lone_file(file);
    }
  }
  for (const char* const name : {"hf_quant_config.json", "config.json"}) {
    const fs::path file = files[0].parent_path() / name;
    if (std::error_code error; !exists(fs::symlink_status(file, error))) continue;
    config_.add_file(file);
    files_.push_back(file);
  }
  if (is_folder(path)) {
    for (const fs::path& file : entries_of(files[0].parent_path(), ".safetensors")) {
      if (std::ranges::count(files_, file) == 0) files_left_out_.push_back(file.filename());
    }
  }
  std::ranges::sort(tensors_, {}, &StoredTensor::name);
  const auto twice = std::ranges::adjacent_find(tensors_, {}, &StoredTensor::name);
  if (twice != tensors_.end()) {
    throw InputError(formatted("{}: tensor {} is there twice, in {} and {}", path.string(),
                               in_quotes(twice->name), twice[0].file->filename().string(),
                               twice[1].file->filename().string()));
  }
}

const StoredTensor* Checkpoint::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(
      tensors_, name, {}, [](const StoredTensor& each) { return std::string_view(each.name); });
  return found != tensors_.end() && found->name == name ? &*found : nullptr;
}

std::span<const StoredTensor> Checkpoint::starting_with(std::string_view prefix) const {
  return with_prefix(tensors_, prefix, &StoredTensor::name);
}

std::span<const std::string> Checkpoint::in_other_shards(std::string_view prefix) const {
  return with_prefix(in_other_shards_, prefix, std::identity());
}

void Checkpoint::add_file(const fs::path& path) {
  files_.push_back(path);
  SafetensorsHeader header = read_safetensors(path);
  std::ranges::move(header.tensors, std::back_inserter(tensors_));
  for (const auto& [key, text] : header.metadata) config_.add_metadata(key, text);
}

void Checkpoint::add_lone_file(const fs::path& path) {
  add_file(path);
  const fs::path index = index_beside(path);
  if (std::error_code error; !exists(index, error)) return;
  auto shards = read_index(BinaryFile(index));
  const auto own = shards.extract(path.filename().string());
  if (own.empty()) return;
  files_.push_back(index);
  drop_stale(0, std::move(own.mapped()));
  for (auto& [shard, names] : shards)
    std::ranges::move(names, std::back_inserter(in_other_shards_));
  std::ranges::sort(in_other_shards_);
}

void Checkpoint::drop_stale(std::size_t first, std::vector<std::string> indexed) {
  std::ranges::sort(indexed);
  const auto stale = std::ranges::partition(
      std::span(tensors_).subspan(first),
      [&](const StoredTensor& each) { return std::ranges::binary_search(indexed, each.name); });
  std::ranges::move(stale, std::back_inserter(stale_));
  tensors_.resize(tensors_.size() - stale.size());
}

void Checkpoint::add_index(const fs::path& path) {
  const BinaryFile index(path);
  files_.push_back(path);
  for (const auto& [shard, names] : read_index(index)) {
    const fs::path file = path.parent_path() / shard;
    if (std::error_code error; !exists(file, error))
      throw index.refusal(formatted("the shard {} is missing; download it", in_quotes(shard)));
    const std::size_t first = tensors_.size();
    add_file(file);
    std::set<std::string_view> held;
    for (const StoredTensor& tensor : std::span(tensors_).subspan(first)) held.insert(tensor.name);
    for (const std::string& name : names) {
      if (!held.contains(name)) {
        throw index.refusal(formatted("it puts tensor {} in {}, which lacks it", in_quotes(name),
                                      in_quotes(shard)));
      }
    }
    drop_stale(first, names);
  }
}

}  // namespace perclock::internal
