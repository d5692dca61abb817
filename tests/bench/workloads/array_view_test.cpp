#include "bench/workloads/array_view.hpp"

#include <cstring>
#include <numeric>

#include "support/expect.hpp"

namespace perclock::internal {
namespace {

std::vector<std::int32_t> values_of(const ArrayView& view) {
  std::vector<std::int32_t> values;
  view.read([&](std::span<const std::byte> bytes) {
    values.resize(values.size() + bytes.size() / 4);
    std::memcpy(&values[values.size() - bytes.size() / 4], bytes.data(), bytes.size());
  });
  return values;
}

std::vector<std::int32_t> counting(std::size_t count) {
  std::vector<std::int32_t> memory(count);
  std::iota(memory.begin(), memory.end(), 0);
  return memory;
}

TEST(ArrayView, ReadsAndPoisonsASliceAndLeavesItsGapsAlone) {
  expect_property([] {
    const auto pick = [](std::int64_t low, std::int64_t high) {
      return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
    };
    const std::int64_t rows = pick(1, 6);
    const std::int64_t columns = pick(1, 6);
    const std::int64_t step = pick(1, 3);
    const std::int64_t pitch = columns * step + pick(0, 4);
    std::vector<std::int32_t> memory = counting(rows * pitch);
    std::vector<std::int32_t> inside;
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      inside.push_back(memory[i / columns * pitch + i % columns * step]);
    }

    Array array{memory.data(), DType::int32, {rows, columns}, {pitch, step}};
    if (pick(0, 1) == 1)
      array = {&memory[(rows - 1) * pitch], DType::int32, {columns, rows}, {step, -pitch}};
    const ArrayView view(DeviceKind::host, array);
    RC_ASSERT(values_of(view) == inside);

    view.fill(std::byte{0xFF});
    RC_ASSERT(values_of(view) == std::vector<std::int32_t>(inside.size(), -1));
    RC_ASSERT(std::ranges::count(memory, -1) == rows * columns);
  });
}

TEST(ArrayView, CountsABroadcastElementOnce) {
  std::vector<std::int32_t> row = counting(3);
  const ArrayView view(DeviceKind::host, {row.data(), DType::int32, {1'000'000'000, 3}, {0, 1}});
  EXPECT_THAT(values_of(view), ElementsAre(0, 1, 2));
}

TEST(ArrayView, ReadsAnArrayLargerThanItsStagingWhole) {
  std::vector<std::int32_t> memory = counting(2'500'001);
  EXPECT_TRUE(values_of(ArrayView(DeviceKind::host, {memory.data(), DType::int32, {2'500'001}})) ==
              memory);
}

TEST(ArrayView, RefusesAMalformedArray) {
  float value = 0;
  const auto refusal = [](const Array& array) {
    return error_of([&] { ArrayView(DeviceKind::host, array); });
  };
  EXPECT_THAT(refusal({&value, DType::f32, {0}}), HasSubstr("no elements"));
  EXPECT_THAT(refusal({nullptr, DType::f32, {1}}), HasSubstr("null"));
  EXPECT_THAT(refusal({&value, DType::f32, {1, 1}, {1}}), HasSubstr("differ in length"));
  EXPECT_THAT(refusal({&value, DType::f32, {1L << 40, 1L << 40}}), HasSubstr("2^48"));
}

}  // namespace
}  // namespace perclock::internal
