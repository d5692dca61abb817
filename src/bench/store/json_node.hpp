#pragma once

// Reading JSON that cannot be trusted. Every error names the key, as in `groups[2].settings.seed`.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "perclock/error.hpp"

namespace perclock::internal {

using Json = nlohmann::ordered_json;

/// A key is missing, or holds what its format's writer never puts there.
class DamagedKey : public InputError {
 public:
  using InputError::InputError;
};

/// Both ends count.
struct Bounds {
  double least = 0;
  double most = 0;
};

// Far wider than any real figure, and narrow enough that products and ratios of a few stay finite.
inline constexpr Bounds any_amount{0, 1e30};
inline constexpr Bounds positive_amount{1e-30, 1e30};
inline constexpr Bounds any_fraction{0, 1};
inline constexpr Bounds any_count{0, 1e9};
inline constexpr Bounds positive_count{1, 1e9};

/// A value of a parsed file, which must outlive it. Whatever is not there, or is of another type,
/// throws DamagedKey.
class JsonNode {
 public:
  explicit JsonNode(const Json& file) : file_(&file), value_(&file) {}

  const Json& json() const { return *value_; }
  bool is_null() const { return value_->is_null(); }

  JsonNode operator[](std::string_view key) const;
  std::optional<JsonNode> find(std::string_view key) const;
  /// Empty too if it is null.
  std::optional<JsonNode> find_value(std::string_view key) const;
  std::vector<JsonNode> items() const;
  std::vector<std::pair<std::string, JsonNode>> members() const;

  bool flag() const;
  const std::string& text() const;
  /// The place of its text among the choices. Ignores case.
  std::size_t choice(std::span<const std::string_view> choices) const;
  double number() const;
  // These take 3.0 for 3, since a tool may have rewritten it so.
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  std::uint64_t unsigned_integer(std::uint64_t most) const;

  void expect_within(Bounds bounds) const;
  /// For each of these keys that has a value.
  void expect_within(Bounds bounds, std::initializer_list<std::string_view> keys) const;

  /// It searches the file, so it is for errors alone.
  std::string path() const;
  /// Throws "PATH is VALUE, but WHY".
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  JsonNode(const Json* file, const Json& value) : file_(file), value_(&value) {}

  const Json::object_t& object() const;

  const Json* file_;
  const Json* value_;
};

/// Parses the text for `read`. Throws InputError, which names the format and the cause.
void read_json(std::string_view text, std::string_view usual_format,
               const std::function<void(JsonNode)>& read);

}  // namespace perclock::internal
