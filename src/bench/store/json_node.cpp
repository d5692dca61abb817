#include "bench/store/json_node.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/format.hpp"
#include "base/json_walk.hpp"
#include "base/text.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

std::string key_step(std::string_view key) { return "." + printable(key.substr(0, 60)); }
std::string index_step(std::size_t index) { return formatted("[{}]", index); }

std::string path_of_steps(const std::string& steps) {
  return steps.empty() ? "the top level" : steps.substr(steps.starts_with('.') ? 1 : 0);
}

std::optional<std::string> steps_to(const Json& from, const Json* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  std::size_t index = 0;
  for (auto each = from.begin(); each != from.end(); ++each, ++index) {
    if (const auto rest = steps_to(*each, target))
      return (from.is_object() ? key_step(each.key()) : index_step(index)) + *rest;
  }
  return std::nullopt;
}

std::string in_brief(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return value.empty() ? "empty" : formatted("a list of {}", value.size());
  constexpr std::size_t longest = 60;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= longest ? text : text.substr(0, longest) + "…";
}

// Refuses what is not JSON, or so deep that walking its tree could overflow the stack. Returns the
// format that it claims, as errors name it.
std::string scan(std::string_view text, std::string_view usual_format) {
  constexpr std::size_t deepest = 64;
  std::string format(usual_format);
  const auto note_format = [&](JsonPath path, const JsonValue& value) {
    const auto* const name = std::get_if<std::string>(&value);
    if (path.size() == 1 && path[0] == "schema" && name != nullptr &&
        name->starts_with("perclock-"))
      format = printable(name->substr(0, std::min<std::size_t>(name->find('/'), 20))) + "/1";
    if (std::ranges::equal(path, std::array{"meta", "version", "nvbench"})) format = "nvbench";
  };
  try {
    walk_json(text, note_format, deepest);
    return format;
  } catch (const JsonFault& fault) {
    if (fault.kind == JsonFault::Kind::depth)
      throw InputError(formatted("it is nested over {} deep, which no result is", deepest));
    const std::string path = path_of_steps(fault.steps);
    std::string cause = fault.byte > text.size()
                            ? "it is cut off after " + counted(text.size(), "byte")
                            : formatted("it stops being JSON at byte {}", fault.byte);
    if (!fault.steps.empty()) cause += ", in " + path;
    if (fault.kind == JsonFault::Kind::overflow) cause = path + " is too large for a number";
    throw InputError(formatted("not a whole {} result: {}", format, cause));
  }
}

}  // namespace

const Json::object_t& JsonNode::object() const {
  if (!value_->is_object()) refuse("must be an object");
  return value_->get_ref<const Json::object_t&>();
}

JsonNode JsonNode::operator[](std::string_view key) const {
  if (const std::optional<JsonNode> found = find(key)) return *found;
  throw DamagedKey(path_of_steps(steps_to(*file_, value_).value_or("") + key_step(key)) +
                   " is missing");
}

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  for (const auto& [name, value] : object()) {
    if (name == key) return JsonNode(file_, value);
  }
  return std::nullopt;
}

std::optional<JsonNode> JsonNode::find_value(std::string_view key) const {
  const std::optional<JsonNode> found = find(key);
  return found && !found->is_null() ? found : std::nullopt;
}

std::vector<JsonNode> JsonNode::items() const {
  if (!value_->is_array()) refuse("must be a list");
  std::vector<JsonNode> all;
  for (const Json& each : *value_) all.push_back({file_, each});
  return all;
}

std::vector<std::pair<std::string, JsonNode>> JsonNode::members() const {
  std::vector<std::pair<std::string, JsonNode>> all;
  for (const auto& [name, value] : object()) all.emplace_back(name, JsonNode(file_, value));
  return all;
}

bool JsonNode::flag() const {
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

const std::string& JsonNode::text() const {
  if (!value_->is_string()) refuse("must be text");
  return value_->get_ref<const std::string&>();
}

std::size_t JsonNode::choice(std::span<const std::string_view> choices) const {
  const auto found = std::ranges::find(choices, value_->is_string() ? lowercase(text()) : "");
  if (found == choices.end()) refuse("must be one of " + joined(choices, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

double JsonNode::number() const {
  if (!value_->is_number()) refuse("must be a number");
  return value_->get<double>();
}

std::int64_t JsonNode::integer(std::int64_t least, std::int64_t most) const {
  if (value_->is_number()) {
    const double x = number();
    const bool fits = x == std::floor(x) && std::abs(x) < 0x1p63;
    if (fits && value_->get<std::int64_t>() >= least && value_->get<std::int64_t>() <= most)
      return value_->get<std::int64_t>();
  }
  refuse(formatted("must be a whole number from {} to {}", least, most));
}

std::uint64_t JsonNode::unsigned_integer(std::uint64_t most) const {
  if (value_->is_number()) {
    const double x = number();
    const bool fits = value_->is_number_unsigned() || (x == std::floor(x) && x >= 0 && x < 0x1p64);
    if (fits && value_->get<std::uint64_t>() <= most) return value_->get<std::uint64_t>();
  }
  refuse(formatted("must be a whole number from 0 to {}", most));
}

void JsonNode::expect_within(Bounds bounds) const {
  constexpr double rounding = 1e-12;  // a mean of fractions can pass 1 by this much
  const double x = number();
  if (x < bounds.least || x > bounds.most * (1 + rounding))
    refuse(formatted("must be from {:g} to {:g}", bounds.least, bounds.most));
  if (x != 0 && std::abs(x) < positive_amount.least) refuse("nothing is measured that finely");
}

void JsonNode::expect_within(Bounds bounds, std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (const std::optional<JsonNode> value = find_value(key)) value->expect_within(bounds);
  }
}

std::string JsonNode::path() const { return path_of_steps(steps_to(*file_, value_).value_or("")); }

void JsonNode::refuse(std::string_view why) const {
  throw DamagedKey(formatted("{} is {}, but {}", path(), in_brief(*value_), why));
}

void read_json(std::string_view text, std::string_view usual_format,
               const std::function<void(JsonNode)>& read) {
  const std::string format = scan(text, usual_format);
  const Json file = Json::parse(text);
  try {
    read(JsonNode(file));
  } catch (const DamagedKey& error) {
    throw InputError(formatted("not a valid {} result: {}", format, error.what()));
  } catch (const std::logic_error&) {
    // Analysis met what no check foresaw. That must not end a survey of other files.
    throw InputError(formatted("not a valid {} result: its figures contradict each other", format));
  }
}

}  // namespace perclock::internal
