#include "kernels/fp4/tuning_table.hpp"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/embedded.hpp"
#include "base/format.hpp"
#include "formats/binary_file.hpp"

namespace perclock::internal {
namespace {

using nlohmann::json;

constexpr std::string_view schema = "perclock-tuning/1";
constexpr std::size_t max_table_bytes = std::size_t{1} << 20U;

const json& member(const json& object, const char* key) {
  static const json missing;
  const auto found = object.find(key);
  return found == object.end() ? missing : *found;
}

const json& required(const json& object, const char* key) {
  if (!object.contains(key)) throw InputError(formatted("it has no \"{}\"", key));
  return object[key];
}

std::string text_of(const json& object, const char* key) {
  if (!required(object, key).is_string()) throw InputError(formatted("\"{}\" must be text", key));
  return object[key].get<std::string>();
}

std::string arch_in(const json& object) {
  std::string arch = text_of(object, "arch");
  if (!arch.starts_with("sm_") || arch.size() < 5 ||
      arch.find_first_not_of("0123456789", 3) != std::string::npos)
    throw InputError(
        formatted("\"arch\" is {}, and must be sm_ and a number, such as sm_90", in_quotes(arch)));
  return arch;
}

int extent_in(const json& object, const char* key) {
  const json& value = required(object, key);
  const double extent = value.is_number() ? value.get<double>() : 0;
  if (extent < 1 || extent > LinearProblem::largest_extent || extent != std::floor(extent)) {
    throw InputError(formatted("\"{}\" must be a whole number from 1 to {}, without quotes", key,
                               LinearProblem::largest_extent));
  }
  return static_cast<int>(extent);
}

TunedShape entry_of(const json& object) {
  constexpr auto kinds = name_list("w4a16", "w4a4");
  const std::string kind = text_of(object, "kind");
  if (std::ranges::count(kinds, kind) == 0) throw InputError(unknown_choice("kind", kind, kinds));
  return {arch_in(object),
          kind == "w4a4",
          extent_in(object, "m"),
          extent_in(object, "n"),
          extent_in(object, "k"),
          parse_name<Variant>("variant", text_of(object, "variant")),
          object.contains("device") ? text_of(object, "device") : ""};
}

json parsed(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    throw InputError("it is not UTF-8; save it as that");
  try {
    return json::parse(text);
  } catch (const json::parse_error& error) {
    const std::string_view valid_prefix = text.substr(0, error.byte - 1);
    throw InputError(formatted("it is not whole JSON: it {} line {}",
                               error.byte > text.size() ? "is cut off in" : "goes wrong in",
                               1 + std::ranges::count(valid_prefix, '\n')));
  } catch (const json::out_of_range&) {
    throw InputError("it holds a number that is too large to read");
  }
}

TuningTable parse_table(std::string_view text, std::string source) {
  if (trimmed(text).empty()) return {std::move(source)};
  const json file = parsed(text);
  const json& version = member(file, "schema");
  if (version != schema) {
    const bool is_newer =
        version.is_string() && version.get<std::string>().starts_with("perclock-tuning/");
    throw InputError(is_newer ? formatted("this perclock reads only {}; upgrade it", schema)
                              : formatted("it is no tuning table: its schema is not {}", schema));
  }
  if (!member(file, "entries").is_array()) throw InputError("\"entries\" must be a list");
  TuningTable table{std::move(source)};
  for (const json& each : member(file, "entries")) {
    try {
      table.entries.push_back(entry_of(each));
    } catch (const InputError& error) {
      throw InputError(formatted("entry {}: {}", table.entries.size() + 1, error.what()));
    }
  }
  return table;
}

auto key_of(const TunedShape& entry) {
  return std::tie(entry.arch, entry.is_w4a4, entry.n, entry.k, entry.m);
}

}  // namespace

TuningTable read_tuning_table(const std::filesystem::path& path) {
  const BinaryFile file(path);
  if (file.size() > max_table_bytes) throw file.refusal("a tuning table has at most 1 MiB");
  const std::string text = file.text(0, max_table_bytes);
  try {
    return parse_table(text, path.string());
  } catch (const InputError& error) {
    throw file.refusal(error.what());
  }
}

std::vector<TuningTable> tuning_tables() {
  static const TuningTable built_in =
      parse_table(kernel_asset("tuning_table.json"), "the built-in table");
  const char* const path = std::getenv(tuning_table_variable);
  if (path == nullptr || *path == '\0') return {built_in};
  try {
    return {read_tuning_table(path), built_in};
  } catch (const InputError& error) {
    throw InputError(formatted("{}: {}", tuning_table_variable, error.what()));
  }
}

void enter(TuningTable& table, const TunedShape& entry) {
  std::erase_if(table.entries,
                [&](const TunedShape& each) { return key_of(each) == key_of(entry); });
  table.entries.push_back(entry);
  std::ranges::sort(table.entries, {}, key_of);
}

std::string to_json(const TuningTable& table) {
  const auto quoted = [](const std::string& text) { return json(printable(text)).dump(); };
  std::vector<std::string> lines;
  for (const TunedShape& each : table.entries) {
    lines.push_back(formatted(
        R"(  {{"arch": {}, "kind": "{}", "m": {}, "n": {}, "k": {}, "variant": "{}", "device": {}}})",
        quoted(each.arch), each.is_w4a4 ? "w4a4" : "w4a16", each.m, each.n, each.k,
        name_of(each.variant), quoted(each.device)));
  }
  return formatted("{{\"schema\": \"{}\", \"entries\": [\n{}\n]}}\n", schema, joined(lines, ",\n"));
}

}  // namespace perclock::internal
