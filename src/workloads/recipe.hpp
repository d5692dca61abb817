#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/workload.hpp"
#include "workloads/workshop.hpp"

namespace perclock::internal {

/// A specification that has been read and found sound, but not yet given a device.
struct Recipe {
  std::optional<std::string> name;
  std::vector<std::string> terms;  ///< the kind, then each "key=value", defaults spelt out
  bool is_callable = false;        ///< it has no buffers that perclock could rotate

  /// Completes the description, which arrives with its `workload` set.
  std::function<std::unique_ptr<Workload>(Workshop&, Description)> build;
};

/// What every built-in workload has: a description, inputs and an output to poison.
class BufferedWorkload : public Workload {
 public:
  const Description& description() const final { return description_; }
  void poison_outputs() final { buffers_.output.poison(); }

 protected:
  BufferedWorkload(Workshop& workshop, const BufferNeeds& needs, Description description)
      : description_(std::move(description)), buffers_(workshop.supply(needs, description_)) {}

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
