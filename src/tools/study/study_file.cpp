#include "tools/study/study_file.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <span>

#include "base/embedded.hpp"
#include "base/files.hpp"
#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/method.hpp"

namespace perclock::internal {
namespace {

constexpr int format_version = 1;
constexpr auto top_keys = name_list("version", "description", "device", "experiment");
constexpr auto design_keys =
    name_list("name", "workload", "over", "group_size", "min_gpu_memory", "max_gpu_memory");

struct Entry {
  std::string key;  // in lower case
  const toml::node* node;
  toml::source_position place;
};

// In the order of the file, which a TOML table forgets.
std::vector<Entry> entries_of(const toml::table& table) {
  std::vector<Entry> entries;
  for (const auto& [key, node] : table)
    entries.push_back({lowercase(key.str()), &node, key.source().begin});
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) { return a.place < b.place; });
  return entries;
}

std::string text_of(const toml::node& node) {
  if (const auto* const text = node.as_string()) return text->get();
  if (const auto* const count = node.as_integer()) return std::to_string(count->get());
  if (const auto* const number = node.as_floating_point()) return formatted("{}", number->get());
  if (const auto* const truth = node.as_boolean()) return truth->get() ? "true" : "false";
  throw InputError("expected one string or number");
}

std::vector<std::string> texts_of(const toml::node& node) {
  if (!node.is_array()) return {text_of(node)};
  std::vector<std::string> texts;
  for (const toml::node& each : *node.as_array()) texts.push_back(text_of(each));
  if (texts.empty()) throw InputError("the list is empty");
  return texts;
}

std::vector<TypedValue> typed_values_of(const toml::node& node) {
  const auto typed = [](const toml::node& one) -> TypedValue {
    if (const auto* const text = one.as_string()) return text->get();
    if (const auto* const number = one.as_floating_point()) return number->get();
    return {};
  };
  if (!node.is_array()) return {typed(node)};
  std::vector<TypedValue> values;
  for (const toml::node& each : *node.as_array()) values.push_back(typed(each));
  return values;
}

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)) {}

  std::string origin(toml::source_position place) const {
    return formatted("{}, line {}: ", path_.string(), place.line);
  }

  StudyFile read(const toml::table& top) const {
    StudyFile study;
    const std::string file = path_.string() + ": ";
    Design common{.origin = file, .own_origin = file, .folder = path_.parent_path()};
    const toml::array* experiments = nullptr;
    visit(top, top_keys, [&](const Entry& entry) {
      const auto& [key, node, place] = entry;
      if (key == "version" && node->value<int>() != format_version) {
        throw InputError(formatted("this perclock reads version {}", format_version));
      }
      if (key == "name") study.name = text_of(*node);
      if (key == "description") study.description = text_of(*node);
      if (key == "device") study.device = text_of(*node);
      if (key == "experiment" && !node->is_array_of_tables())
        throw InputError("write each as [[experiment]]");
      if (key == "experiment") experiments = node->as_array();
      if (key != "name") apply(common, entry);
    });

    if (experiments == nullptr) study.designs = {common};
    for (std::size_t i = 0; experiments != nullptr && i < experiments->size(); ++i) {
      Design& design = study.designs.emplace_back(common);
      design.own_origin = origin((*experiments)[i].source().begin);
      visit(*(*experiments)[i].as_table(), {}, [&](const Entry& entry) { apply(design, entry); });
    }
    for (const Design& design : study.designs) {
      if (design.workloads.empty())
        throw InputError(design.own_origin + "it needs a workload, as in workload = \"gemm\"");
    }
    return study;
  }

 private:
  template <class Action>
  void visit(const toml::table& table, std::span<const std::string_view> more_keys,
             const Action& action) const {
    std::vector<std::string_view> valid(design_keys.begin(), design_keys.end());
    std::ranges::copy(setting_keys(), std::back_inserter(valid));
    valid.insert(valid.end(), more_keys.begin(), more_keys.end());
    std::vector<Entry> entries = entries_of(table);
    for (Entry& entry : entries) std::ranges::replace(entry.key, '-', '_');
    for (const Entry& entry : entries) {
      if (std::ranges::count(valid, entry.key) == 0) {
        throw InputError(origin(entry.place) + unknown_choice("key", entry.key, valid));
      }
      try {
        if (std::ranges::count(entries, entry.key, &Entry::key) > 1)
          throw InputError("it is given twice");
        action(entry);
      } catch (const InputError& error) {
        throw InputError(formatted("{}{}: {}", origin(entry.place), entry.key, error.what()));
      }
    }
  }

  void apply(Design& design, const Entry& entry) const {
    const auto& [key, node, place] = entry;
    if (key == "name") design.name = text_of(*node);
    if (key == "group_size")
      design.group_size = static_cast<int>(parse_count(text_of(*node), 2, max_cases));
    if (key == "min_gpu_memory") design.min_gpu_memory = parse_bytes(text_of(*node));
    if (key == "max_gpu_memory") design.max_gpu_memory = parse_bytes(text_of(*node));
    if (key == "over") add_axes(design, *node);
    if (key == "workload") {
      design.workloads = texts_of(*node);
      design.origin = origin(place);
    }
    if (std::ranges::count(setting_keys(), key) > 0)
      apply_setting(design.settings, key, trimmed(text_of(*node)));
    design.cache_given |= key == "cache";
  }

  // An experiment's own values of a key replace the study's.
  void add_axes(Design& design, const toml::node& over) const {
    if (!over.is_table())
      throw InputError("expected a table of lists, as in over.shape = [1024, 2048]");
    for (const Entry& entry : entries_of(*over.as_table())) {
      std::erase_if(design.axes, [&](const Axis& each) { return each.key == entry.key; });
      try {
        design.axes.push_back(
            {entry.key, texts_of(*entry.node), origin(entry.place), typed_values_of(*entry.node)});
      } catch (const InputError& error) {
        throw InputError(formatted("{} (line {}): {}", entry.key, entry.place.line, error.what()));
      }
    }
  }

  std::filesystem::path path_;
};

StudyFile parse_study(std::string_view toml, const std::filesystem::path& path) {
  const Reader reader(path);
  try {
    return reader.read(toml::parse(toml));
  } catch (const toml::parse_error& error) {
    throw InputError(reader.origin(error.source().begin) + std::string(error.description()));
  }
}

}  // namespace

StudyFile load_study_file(const std::string& path_or_name) {
  const std::filesystem::path path = path_or_name;
  std::error_code error;
  const bool is_name =
      !path.has_extension() && !path.has_parent_path() && !is_regular_file(path, error);
  if (is_name) {
    const std::string name = lowercase(path_or_name);
    if (std::ranges::count(ready_studies, name) == 0)
      throw InputError(unknown_choice("study", path_or_name, ready_studies));
    return parse_study(tool_asset(name + ".toml"), name);
  }
  if (is_other(path, error))
    throw InputError(path_or_name + ": a study is read more than once, so it must be a plain file");
  return parse_study(read_input(path, std::size_t{1} << 20U), path);
}

}  // namespace perclock::internal
