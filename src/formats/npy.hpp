#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "formats/stored_tensor.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// An array that numpy.save wrote.
class NpyFile {
 public:
  /// Reads the header. Throws InputError, which names the file and the cause.
  explicit NpyFile(const std::filesystem::path& path);

  const Extents& shape() const { return data_.shape; }

  /// In row-major order, whichever the file has.
  std::vector<double> values() const;

 private:
  StoredTensor data_;
  DType dtype_ = DType::f32;
  bool is_big_endian_ = false;
  bool is_column_major_ = false;
};

bool is_npy(const std::filesystem::path& path);

}  // namespace perclock::internal
