#include "formats/json_walk.hpp"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

using Visit = std::function<void(JsonPath, const JsonValue&)>;

class Walker final : public nlohmann::json::json_sax_t {
 public:
  explicit Walker(const Visit& visit) : visit_(visit) {}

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
                   const nlohmann::json::exception& /*error*/) override {
    throw InputError(formatted("its JSON is damaged or cut short at byte {}", position));
  }

 private:
  bool see(const JsonValue& value) {
    visit_(path_, value);
    return true;
  }

  bool enter(const JsonValue& start) {
    if (path_.size() == 16) throw InputError("its JSON is nested over 16 deep");
    see(start);
    path_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    return true;
  }

  const Visit& visit_;
  std::vector<std::string> path_;
};

}  // namespace

void walk_json(std::string_view text, const Visit& visit) {
  Walker walker(visit);
  nlohmann::json::sax_parse(text, &walker);
}

}  // namespace perclock::internal
