#pragma once

#include <cstddef>
#include <utility>

#include "device/workload.hpp"
#include "workloads/workshop.hpp"

namespace perclock::internal {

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

}  // namespace perclock::internal
