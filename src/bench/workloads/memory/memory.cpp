#include "bench/workloads/memory/memory.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/workloads/memory/kernels.hpp"
#include "bench/workloads/recipe.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

std::uint32_t sum_words(std::span<const std::byte> bytes) {
  std::uint32_t sum = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(sum)) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[offset], sizeof(word));
    sum += word;
  }
  return sum;
}

std::size_t size_of(const BufferNeeds::Input& source) {
  return bytes_of(source.dtype, source.elements);
}

class Read final : public BufferedWorkload {
 public:
  Read(BufferPool& pool, const BufferNeeds::Input& source, Description description)
      : Read(pool, source, std::move(description),
             pool.device() == DeviceKind::cuda ? read_blocks(size_of(source)) : 1) {}

  void launch(Stream stream, int copy) override {
    auto* const sums = reinterpret_cast<std::uint32_t*>(output().data(copy));
    if (device_ == DeviceKind::cuda) {
      launch_read(stream, input(0).data(copy), bytes_, sums, blocks_);
    } else {
      *sums = sum_words({input(0).data(copy), bytes_});
    }
  }

  Check check_outputs(int copy) const override {
    const auto sums = output().read_as<std::byte>(copy, 0, blocks_ * sizeof(std::uint32_t));
    return check_equal("the sum of the buffer's words", sum_words(sums), expected_);
  }

 private:
  Read(BufferPool& pool, const BufferNeeds::Input& source, Description description, int blocks)
      : BufferedWorkload(pool, {{source}, blocks * sizeof(std::uint32_t)}, std::move(description)),
        device_(pool.device()),
        bytes_(size_of(source)),
        blocks_(blocks) {
    input(0).read_all([&](std::span<const std::byte> piece) { expected_ += sum_words(piece); });
  }

  DeviceKind device_;
  std::size_t bytes_;
  int blocks_;
  std::uint32_t expected_ = 0;
};

class Copy final : public BufferedWorkload {
 public:
  Copy(BufferPool& pool, const BufferNeeds::Input& source, Description description)
      : BufferedWorkload(pool, {{source}, size_of(source)}, std::move(description)),
        device_(pool.device()),
        bytes_(size_of(source)) {}

  void launch(Stream stream, int copy) override {
    if (device_ == DeviceKind::cuda) {
      launch_copy(stream, input(0).data(copy), output().data(copy), bytes_);
    } else {
      std::memcpy(output().data(copy), input(0).data(copy), bytes_);
    }
  }

  // Words spread evenly from the first to the last.
  Check check_outputs(int copy) const override {
    const std::size_t words = bytes_ / sizeof(std::uint64_t);
    const std::size_t samples = std::min<std::size_t>(words, 256);
    Check check;
    for (std::size_t i = 0; i < samples; ++i) {
      const std::size_t offset = i * (words - 1) / (samples - 1) * sizeof(std::uint64_t);
      const auto word_of = [&](const Buffer& buffer) {
        return buffer.read_as<std::uint64_t>(copy, offset, 1)[0];
      };
      check += check_equal(formatted("the word at byte {}", offset), word_of(output()),
                           word_of(input(0)));
    }
    return check;
  }

 private:
  DeviceKind device_;
  std::size_t bytes_;
};

std::uint64_t parse_size(std::string_view text) {
  const std::uint64_t bytes = parse_bytes(text);
  if (bytes > 0 && bytes % memory_word_bytes == 0) return bytes;
  throw InputError(formatted("the size must be a positive multiple of {} (nearest: {})",
                             memory_word_bytes, nearest_multiples(bytes, memory_word_bytes)));
}

template <class Kind>
Recipe memory_recipe(const Spec& spec, DeviceKind device) {
  spec.allow_only({"bytes", "dtype", "operands"});
  const DType dtype =
      spec.get("dtype", device == DeviceKind::cuda ? "bf16" : "f32",
               [](std::string_view text) { return parse_name<DType>("type", text); });
  const Generator generator = spec.get(
      "operands", "normal", [&](std::string_view text) { return parse_generator(text, dtype); });
  std::string usual_size = device == DeviceKind::cuda ? "1GB" : "64MB";
  if (const auto& file = generator.file) {
    const std::uint64_t whole = bytes_of(dtype, file->rows * file->columns);
    usual_size = std::to_string(whole - whole % memory_word_bytes);
  }
  const std::uint64_t bytes = spec.get("bytes", usual_size, parse_size);
  const BufferNeeds::Input source{"a", generator, dtype, bytes / bytes_of(dtype)};
  return {.terms = {spec.kind(), "bytes=" + exact_bytes(bytes),
                    formatted("dtype={}", name_of(dtype)), "operands=" + to_string(generator)},
          .build = [source](BufferPool& pool, Description description) {
            return std::make_unique<Kind>(pool, source, std::move(description));
          }};
}

}  // namespace

Recipe read_memory_recipe(const Spec& spec, const RecipeTarget& target) {
  return memory_recipe<Read>(spec, target.kind);
}

Recipe copy_memory_recipe(const Spec& spec, const RecipeTarget& target) {
  return memory_recipe<Copy>(spec, target.kind);
}

}  // namespace perclock::internal
