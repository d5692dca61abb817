#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bench/device/workload.hpp"
#include "bench/model/case.hpp"
#include "bench/workloads/buffer_pool.hpp"

namespace perclock::internal {

/// What a workload's defaults and limits depend on.
struct RecipeTarget {
  // NOLINTNEXTLINE(google-explicit-constructor)
  RecipeTarget(DeviceKind device) : kind(device) {}

  DeviceKind kind;

  /// The side of the default `gemm`. Asking starts CUDA, which a script may yet want to set up.
  std::function<int()> gemm_size = [is_gpu = kind == DeviceKind::cuda] {
    return is_gpu ? 8192 : 256;
  };
};

/// A specification that has been parsed and validated, but not yet given a device.
struct Recipe {
  std::optional<std::string> name;
  std::vector<std::string> terms;  ///< the kind, then each "key=value", defaults spelt out
  bool is_callable = false;        ///< it has no buffers that perclock could rotate

  /// Completes the description, which arrives with its `workload` set.
  std::function<std::unique_ptr<Workload>(BufferPool&, Description)> build;
};

/// What every built-in workload has: a description, inputs and an output to poison.
class BufferedWorkload : public Workload {
 public:
  const Description& description() const final { return description_; }
  void poison_outputs() final { buffers_.output.poison(); }

 protected:
  BufferedWorkload(BufferPool& pool, const BufferNeeds& needs, Description description)
      : description_(std::move(description)), buffers_(pool.supply(needs, description_)) {}

  Description& own_description() { return description_; }
  const Buffer& input(std::size_t index) const { return buffers_.inputs[index]; }
  const Buffer& output() const { return buffers_.output; }

 private:
  Description description_;
  Buffers buffers_;
};

/// The check of one element that must be exactly right.
Check check_equal(const std::string& what, std::uint64_t found, std::uint64_t expected);

}  // namespace perclock::internal
