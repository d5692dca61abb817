#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/known.hpp"
#include "formats/lossless/codebook.hpp"
#include "formats/weights.hpp"

namespace perclock::internal::lossless {

/// Finds the exact size that packing gives a checkpoint's weight, without holding it in memory.
class PackedSize {
 public:
  /// The weight must outlive this.
  explicit PackedSize(const Weight& weight);

  /// The input bytes of 32 rows. Empty if the packed size does not depend on the values.
  std::optional<std::uint64_t> panel_bytes() const;

  /// Takes each of the weight's panels once, whole, in any order and from any thread.
  void add(std::span<const std::uint8_t> panels);

  Known<std::uint64_t> bytes() const;
  Known<double> share() const;  ///< packed bytes / stored bytes of codes and scales

 private:
  const Weight& weight_;
  Known<Layout> plain_;
  std::once_flag chosen_;
  std::unique_ptr<const Codebook> book_;
  std::atomic<std::size_t> side_words_ = 0;
};

}  // namespace perclock::internal::lossless
