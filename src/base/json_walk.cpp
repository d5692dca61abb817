#include "base/json_walk.hpp"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

using Visit = std::function<void(JsonPath, const JsonValue&)>;

class Walker final : public nlohmann::json::json_sax_t {
 public:
  Walker(const Visit& visit, std::size_t deepest) : visit_(visit), deepest_(deepest) {}

  bool null() override { return see({}); }
  bool boolean(bool /*value*/) override { return see({}); }
  bool number_integer(std::int64_t /*value*/) override { return see({}); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return see({}); }
  bool binary(binary_t& /*value*/) override { return see({}); }
  bool number_unsigned(std::uint64_t value) override { return see(value); }
  bool string(std::string& value) override { return see(std::move(value)); }
  bool start_object(std::size_t /*size*/) override { return enter(ObjectStart{}); }
  bool start_array(std::size_t /*size*/) override { return enter(ArrayStart{}); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& key) override {
    path_.back() = std::move(key);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    JsonFault fault(formatted("its JSON is damaged or cut short at byte {}", position));
    if (dynamic_cast<const nlohmann::json::out_of_range*>(&error) != nullptr)
      fault.kind = JsonFault::Kind::overflow;
    fault.byte = position;
    for (std::size_t i = 0; i < path_.size(); ++i) {
      if (indices_[i] >= 0) fault.steps += formatted("[{}]", indices_[i]);
      if (!path_[i].empty()) fault.steps += "." + printable(path_[i].substr(0, 60));
    }
    throw std::move(fault);
  }

 private:
  bool see(const JsonValue& value) {
    visit_(path_, value);
    return advance();
  }

  bool advance() {
    if (path_.empty()) return true;
    path_.back().clear();
    if (indices_.back() >= 0) ++indices_.back();
    return true;
  }

  bool enter(const JsonValue& start) {
    if (path_.size() == deepest_) {
      JsonFault fault(formatted("its JSON is nested over {} deep", deepest_));
      fault.kind = JsonFault::Kind::depth;
      throw std::move(fault);
    }
    visit_(path_, start);
    path_.emplace_back();
    indices_.push_back(std::holds_alternative<ArrayStart>(start) ? 0 : -1);
    return true;
  }

  bool leave() {
    path_.pop_back();
    indices_.pop_back();
    return advance();
  }

  const Visit& visit_;
  std::size_t deepest_;
  std::vector<std::string> path_;
  std::vector<std::int64_t> indices_;  // -1 in an object
};

}  // namespace

void walk_json(std::string_view text, const Visit& visit, std::size_t deepest) {
  Walker walker(visit, deepest);
  nlohmann::json::sax_parse(text, &walker);
}

}  // namespace perclock::internal
