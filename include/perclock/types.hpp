#pragma once

// Types that requests and results share.

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#define PERCLOCK_API [[gnu::visibility("default")]]

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace perclock {

/// A cudaStream_t. It is null on the host.
using Stream = CUstream_st*;

/// One call of the code to measure. On a GPU it enqueues its work on the stream, and returns.
using Call = std::function<void(Stream)>;

/// A value with its 95% interval. One sample gives no interval: its bounds are not finite.
struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

enum class Regime : std::uint8_t {
  interleaved,  ///< which is faster at the same clock?
  sustained,    ///< which is faster when it runs for minutes?
  from_idle,    ///< how fast is it over a window of a given length, straight after idling?
};

enum class RegimeChoice : std::uint8_t { interleaved, sustained, both };

/// What `tune` minimises, per call.
enum class Objective : std::uint8_t { time, energy };

enum class Cache : std::uint8_t { cold, warm };

/// How timed calls reach the device.
enum class Launch : std::uint8_t {
  graph,   ///< captured once, and replayed
  gated,   ///< queued behind a blocking kernel, which holds the stream until all are queued
  direct,  ///< plain launches, so the time includes the host's overhead
  traced,  ///< plain launches, timed by the kernels' own durations: for a framework's own stream
};

enum class Verdict : std::uint8_t { faster, slower, same, unresolved, invalid };

/// How far a case's outputs were checked. A failed check is the finding `wrong_output`.
enum class Checked : std::uint8_t {
  none,
  unpoisoned,  ///< by a check that may have seen an earlier call's answer
  written,     ///< only that every element is written
  values,      ///< against a reference or by a check, on memory that held poison
};

/// tf32 is stored as f32, and multiplied with a 10-bit mantissa.
enum class DType : std::uint8_t {
  bf16,
  f16,
  tf32,
  f32,
  f64,
  e4m3,
  int8,
  int32,
  e5m2,
  uint8,
  int16,
  int64,
  e2m1,  ///< FP4, two to a byte: a type of arithmetic, which no Array can have
};

/// A view of the caller's memory, on the measured device or on the host.
struct Array {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape = {};
  std::vector<std::int64_t> strides = {};  ///< in elements; empty if it is contiguous
  std::string name = {};                   ///< by default a, b, c and so on
};

/// One launch, as CUPTI recorded it.
struct Kernel {
  std::string name;
  std::array<int, 3> grid = {};
  std::array<int, 3> block = {};
  int registers = 0;     ///< for each thread
  int shared_bytes = 0;  ///< for each block
  double duration_s = 0;
};

}  // namespace perclock
