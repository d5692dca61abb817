#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>

#include "perclock/types.hpp"

namespace perclock::internal {

/// Any framework's array, through DLPack. It keeps that array's memory alive.
class Tensor {
 public:
  /// Throws InputError, with the cause alone, if the object does not share its memory.
  explicit Tensor(nanobind::handle object);

  bool is_writable() const { return writable_; }
  bool is_on_host() const;
  Array array(std::string name) const;

 private:
  nanobind::ndarray<nanobind::ro> view_;
  bool writable_;
};

}  // namespace perclock::internal
