#include "io/json_node.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/format.hpp"
#include "core/text.hpp"
#include "core/wording.hpp"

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

// Before parsing, since a tree that deep could overflow the stack of whatever walks it.
void check_nesting(std::string_view text) {
  constexpr int deepest = 64;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > deepest)
      throw InputError(formatted("it is nested over {} deep, which no result is", deepest));
  }
}

// Follows the parser through text that is not JSON, to say at which key it stops.
class SyntaxFault final : public Json::json_sax_t {
 public:
  explicit SyntaxFault(std::string_view text) : bytes_(text.size()) { Json::sax_parse(text, this); }

  const std::string& cause() const { return cause_; }

  bool null() override { return next(); }
  bool boolean(bool /*value*/) override { return next(); }
  bool number_integer(std::int64_t /*value*/) override { return next(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return next(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return next(); }
  bool string(std::string& /*value*/) override { return next(); }
  bool binary(Json::binary_t& /*value*/) override { return next(); }
  bool start_object(std::size_t /*size*/) override { return enter({}); }
  bool start_array(std::size_t /*size*/) override { return enter({.index = 0}); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    open_.back().key = key_step(name);
    return true;
  }

  bool parse_error(std::size_t byte, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string steps;
    for (const auto& [name, index] : open_) steps += index ? index_step(*index) : name;
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr) {
      cause_ = path_of_steps(steps) + " is too large for a number";
      return false;
    }
    cause_ = byte > bytes_ ? "it is cut off after " + counted(bytes_, "byte")
                           : formatted("it stops being JSON at byte {}", byte);
    if (!steps.empty()) cause_ += ", in " + path_of_steps(steps);
    return false;
  }

 private:
  struct Level {
    std::string key;
    std::optional<std::size_t> index;  // in a list
  };

  bool next() {
    if (open_.empty()) return true;
    Level& level = open_.back();
    level.key.clear();
    if (level.index) ++*level.index;
    return true;
  }

  bool enter(Level level) {
    open_.push_back(std::move(level));
    return true;
  }

  bool leave() {
    open_.pop_back();
    return next();
  }

  std::size_t bytes_;
  std::vector<Level> open_;
  std::string cause_;
};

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

void read_json(std::string_view text, std::string_view format,
               const std::function<void(JsonNode)>& read) {
  check_nesting(text);
  const Json file = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (file.is_discarded())
    throw InputError(formatted("not a whole {} result: {}", format, SyntaxFault(text).cause()));
  try {
    read(JsonNode(file));
  } catch (const DamagedKey& error) {
    throw InputError(formatted("not a sound {} result: {}", format, error.what()));
  } catch (const std::logic_error&) {
    // Analysis met what no check foresaw. That must not end a survey of other files.
    throw InputError(formatted("not a sound {} result: its figures contradict each other", format));
  }
}

}  // namespace perclock::internal
