#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bench/model/case.hpp"
#include "bench/model/environment.hpp"
#include "bench/model/settings.hpp"
#include "bench/workloads/array_view.hpp"
#include "bench/workloads/buffer.hpp"
#include "bench/workloads/operands/fill.hpp"

namespace perclock::internal {

/// The arrays that one call reads and writes.
struct BufferNeeds {
  struct Input {
    std::string name;
    Generator generator;
    DType dtype = DType::f32;
    std::uint64_t elements = 0;

    // For one that its workload quantizes. Equal forms of equal values are shared.
    std::string form;
    std::function<std::vector<std::uint8_t>()> make;
  };
  std::vector<Input> inputs;
  std::uint64_t output_bytes = 0;
  double least_share = 1;  ///< of all these bytes, that a call moves; under 1 if it packs an input
};

struct Buffers {
  std::vector<Buffer> inputs;
  Buffer output;
};

/// Gives the workloads of one run their buffers: filled, read back, and in enough copies for the
/// cache state that was asked for.
///
/// Where memory lies changes its speed, by tens of percent on some hosts, and no order of runs can
/// balance that. So cases share every buffer that they can: equal inputs, and outputs of one size.
class BufferPool {
 public:
  /// `checkpoint` is called between long steps, and may throw to abandon the work.
  BufferPool(
      const DeviceInfo& device, const Settings& settings, std::function<void()> checkpoint = [] {},
      Stream stream = nullptr);

  DeviceKind device() const { return device_; }

  /// The stream on which the workloads will run.
  Stream stream() const { return stream_; }

  /// Also enters the bytes, copies and operands in `description`.
  Buffers supply(const BufferNeeds& needs, Description& description);

  /// What a user's array holds. Cases often share one, so it is read once unless it `changed`.
  OperandContents inspect(const ArrayView& array, bool changed);
  OperandContents inspect_after_timing(const ArrayView& array);

  /// Gives a user's array the values that a workload's operand number `sequence` would get.
  OperandRecord refill(const ArrayView& array, const Generator& generator, std::uint32_t sequence);

  /// Those values, in the host's memory or in the device's.
  std::vector<std::byte> draw(const Generator& generator, DType dtype, std::uint64_t elements,
                              std::uint32_t sequence);
  Buffer draw_on_device(const Generator& generator, DType dtype, std::uint64_t elements,
                        std::uint32_t sequence);

  /// Scratch memory. Calls never overlap, so all workloads share it.
  Buffer scratch(std::uint64_t bytes);

  /// The user's arrays that some case was seen to write, though none named them as outputs.
  std::vector<ArrayView>& written_arrays() { return written_arrays_; }

  /// The versions of the libraries that workloads called on.
  std::map<std::string, std::string>& software() { return software_; }

 private:
  struct Operand {
    OperandSource source;
    int copies;
    Buffer buffer;
    OperandContents contents;
  };

  const Operand* find_operand(const OperandSource& source, int copies) const;
  const Operand& generate(const BufferNeeds::Input& input, const OperandSource& source, int copies);
  Buffer filled_buffer(const OperandSource& source, int copies);
  Buffer buffer_holding(std::span<const std::byte> bytes, int copies) const;

  DeviceKind device_;
  std::uint64_t cache_bytes_;
  Cache cache_;
  std::uint64_t seed_;
  std::function<void()> checkpoint_;
  Stream stream_;
  std::vector<Operand> operands_;
  std::vector<std::pair<ArrayView, OperandContents>> inspected_;
  std::vector<ArrayView> written_arrays_;
  bool timing_is_over_ = false;
  std::vector<std::pair<ArrayView, std::string>> fingerprints_;  // as each case recorded them
  std::map<std::pair<std::uint64_t, int>, Buffer> outputs_;      // by bytes and copies
  std::map<std::uint64_t, Buffer> scratch_;
  std::map<std::string, std::string> software_;
};

}  // namespace perclock::internal
