#pragma once

#include <concepts>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace perclock::internal {

struct Unknown {
  std::string reason;
};

/// A value, or the reason why there is none. What was not measured is never 0.
template <class T>
class Known {
 public:
  Known() : reason_("not measured") {}
  Known(Unknown unknown) : reason_(std::move(unknown.reason)) {}
  Known(T value) : value_(std::move(value)) {}

  explicit operator bool() const { return value_.has_value(); }
  const T* operator->() const { return &**this; }
  const T& operator*() const {
    if (!value_) throw std::logic_error("read an unknown value: " + reason_);
    return *value_;
  }
  const std::string& reason() const { return reason_; }

  /// `derive(value)`, or the same reason.
  template <std::invocable<const T&> Derive>
  auto transform(Derive derive) const -> Known<std::invoke_result_t<Derive, const T&>> {
    if (!value_) return Unknown{reason_};
    return derive(*value_);
  }

  const std::optional<T>& optional() const { return value_; }

 private:
  std::optional<T> value_;
  std::string reason_;
};

}  // namespace perclock::internal
