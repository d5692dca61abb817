#include "bench/workloads/buffer_pool.hpp"

#include <algorithm>
#include <utility>

#include "bench/device/workload.hpp"
#include "bench/workloads/operands/scanner.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

std::uint64_t size_of(const OperandSource& source) {
  return bytes_of(source.dtype, source.elements);
}

}  // namespace

BufferPool::BufferPool(const DeviceInfo& device, const Settings& settings,
                       std::function<void()> checkpoint, Stream stream)
    : device_(device.kind),
      cache_bytes_(device.cache_bytes),
      cache_(settings.cache),
      seed_(settings.seed),
      checkpoint_(std::move(checkpoint)),
      stream_(stream) {}

Buffers BufferPool::supply(const BufferNeeds& needs, Description& description) {
  std::vector<OperandSource> sources;
  std::uint64_t bytes = needs.output_bytes;
  for (const BufferNeeds::Input& input : needs.inputs) {
    sources.push_back({input.generator, input.dtype, input.elements, seed_,
                       static_cast<std::uint32_t>(sources.size()), input.form});
    bytes += size_of(sources.back());
  }
  description.bytes = bytes;
  const auto moved = static_cast<std::uint64_t>(needs.least_share * static_cast<double>(bytes));
  const int copies = description.copies = copies_for(moved, cache_bytes_, cache_);

  const std::pair output_key(needs.output_bytes, copies);
  double new_bytes =
      outputs_.contains(output_key) ? 0 : Buffer::footprint(needs.output_bytes, copies);
  for (const OperandSource& source : sources) {
    if (find_operand(source, copies) == nullptr) {
      new_bytes += Buffer::footprint(size_of(source), copies);
    }
  }
  require_memory(device_, new_bytes);

  Buffers buffers{
      .output =
          outputs_.try_emplace(output_key, device_, needs.output_bytes, copies).first->second};
  buffers.output.poison();  // on the host this takes the pages, so the next case sees them gone
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const OperandSource& source = sources[i];
    const Operand* const known = find_operand(source, copies);
    const Operand& operand = known != nullptr ? *known : generate(needs.inputs[i], source, copies);
    buffers.inputs.push_back(operand.buffer);
    description.operands.push_back(
        {needs.inputs[i].name, source.dtype, to_string(source.generator), seed_, operand.contents});
  }
  return buffers;
}

const BufferPool::Operand* BufferPool::find_operand(const OperandSource& source, int copies) const {
  const auto found = std::ranges::find_if(operands_, [&](const Operand& operand) {
    return operand.source == source && operand.copies == copies;
  });
  return found == operands_.end() ? nullptr : &*found;
}

Buffer BufferPool::buffer_holding(std::span<const std::byte> bytes, int copies) const {
  Buffer buffer(device_, bytes.size(), copies);
  move_bytes(device_, buffer.data(0), bytes.data(), bytes.size());
  buffer.replicate();
  return buffer;
}

Buffer BufferPool::filled_buffer(const OperandSource& source, int copies) {
  if (const auto& file = source.generator.file)
    return buffer_holding(read_tensor_file(*file, source.dtype, source.elements), copies);
  Buffer buffer(device_, size_of(source), copies);
  const std::uint64_t piece = std::uint64_t{1} << (device_ == DeviceKind::host ? 20U : 28U);
  for (std::uint64_t first = 0; first < source.elements; first += piece) {
    checkpoint_();
    fill_operand(device_, buffer.data(0), source, first, std::min(first + piece, source.elements));
  }
  buffer.replicate();
  return buffer;
}

const BufferPool::Operand& BufferPool::generate(const BufferNeeds::Input& input,
                                                const OperandSource& source, int copies) {
  const Buffer buffer =
      input.make
          ? buffer_holding(std::as_bytes(std::span<const std::uint8_t>(input.make())), copies)
          : filled_buffer(source, copies);

  OperandScanner scanner(source.dtype);
  buffer.read_all([&](std::span<const std::byte> bytes) {
    checkpoint_();
    scanner.add(bytes);
  });
  operands_.push_back({source, copies, buffer, scanner.contents()});
  return operands_.back();
}

OperandContents BufferPool::inspect(const ArrayView& array, bool changed) {
  if (changed) inspected_.clear();
  for (const auto& [known, contents] : inspected_) {
    if (known == array) return contents;
  }
  constexpr std::size_t checkpoint_bytes = std::size_t{4} << 20U;
  std::size_t unchecked_bytes = 0;
  OperandScanner scanner(array.dtype());
  array.read([&](std::span<const std::byte> bytes) {
    scanner.add(bytes);
    unchecked_bytes += bytes.size();
    if (unchecked_bytes < checkpoint_bytes) return;
    unchecked_bytes = 0;
    checkpoint_();
  });
  const OperandContents& contents = inspected_.emplace_back(array, scanner.contents()).second;
  fingerprints_.emplace_back(array, contents.fingerprint);
  return contents;
}

OperandContents BufferPool::inspect_after_timing(const ArrayView& array) {
  return inspect(array, /*changed=*/!std::exchange(timing_is_over_, true));
}

std::vector<std::byte> BufferPool::draw(const Generator& generator, DType dtype,
                                        std::uint64_t elements, std::uint32_t sequence) {
  require_memory(DeviceKind::host, static_cast<double>(bytes_of(dtype, elements)));
  return draw_on_device(generator, dtype, elements, sequence)
      .read_as<std::byte>(0, 0, bytes_of(dtype, elements));
}

Buffer BufferPool::draw_on_device(const Generator& generator, DType dtype, std::uint64_t elements,
                                  std::uint32_t sequence) {
  const OperandSource source{generator, dtype, elements, seed_, sequence};
  require_memory(device_, Buffer::footprint(size_of(source), 1));
  return filled_buffer(source, 1);
}

OperandRecord BufferPool::refill(const ArrayView& array, const Generator& generator,
                                 std::uint32_t sequence) {
  const std::vector<std::byte> values = draw(generator, array.dtype(), array.elements(), sequence);
  const std::byte* next = values.data();
  array.write([&](std::span<std::byte> bytes) {
    std::copy_n(next, bytes.size(), bytes.begin());
    next += bytes.size();
  });
  const OperandContents contents = inspect(array, /*changed=*/true);
  for (const auto& [known, fingerprint] : fingerprints_) {
    if (known == array && fingerprint != contents.fingerprint) {
      throw InputError(
          "filling its operands changes another case's; give each case its own arrays");
    }
  }
  return {.dtype = array.dtype(),
          .generator = to_string(generator),
          .seed = seed_,
          .contents = contents};
}

Buffer BufferPool::scratch(std::uint64_t bytes) {
  if (!scratch_.contains(bytes)) require_memory(device_, Buffer::footprint(bytes, 1));
  return scratch_.try_emplace(bytes, device_, bytes, 1).first->second;
}

}  // namespace perclock::internal
