// A file is the length of its header in 8 bytes, that header in JSON, and then the data.

#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <tuple>

#include "base/format.hpp"
#include "base/json_walk.hpp"
#include "base/text.hpp"

namespace perclock::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr std::size_t most_axes = 16;
constexpr std::size_t most_name_bytes = 4096;

const std::map<std::string_view, std::uint64_t>& bytes_by_type() {
  static const std::map<std::string_view, std::uint64_t> bytes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8}};
  return bytes;
}

// A tensor as the header has it.
struct Entry {
  std::string name;
  std::string dtype;
  std::optional<Extents> shape;
  Extents offsets;

  InputError refusal(const std::string& cause) const {
    return InputError{formatted("tensor {}: {}", in_quotes(name), cause)};
  }

  void take(JsonPath path, const JsonValue& value) {
    const std::string& key = path[0];
    if (const auto* const text = std::get_if<std::string>(&value); key == "dtype") {
      if (text == nullptr || text->size() > most_name_bytes) throw refusal("its dtype is no name");
      dtype = *text;
    } else if (key == "shape" || key == "data_offsets") {
      if (path.size() == 1 && std::holds_alternative<ArrayStart>(value)) {
        (key == "shape" ? shape.emplace() : offsets).clear();
        return;
      }
      const auto* const count = std::get_if<std::uint64_t>(&value);
      if (path.size() != 2 || count == nullptr)
        throw refusal("its " + key + " is no list of counts");
      Extents& list = key == "shape" && shape ? *shape : offsets;
      if (list.size() == most_axes)
        throw refusal(formatted("its {} has over {} numbers", key, most_axes));
      list.push_back(*count);
    }
  }
};

StoredTensor tensor_of(Entry entry, std::uint64_t data_start, std::uint64_t file_bytes) {
  if (entry.dtype.empty() || !entry.shape || entry.offsets.size() != 2 ||
      entry.offsets[0] > entry.offsets[1]) {
    throw entry.refusal("it needs a dtype, a shape and two rising data_offsets");
  }
  try {
    check_shape(*entry.shape);
  } catch (const InputError& error) {
    throw entry.refusal(error.what());
  }
  const std::uint64_t bytes = entry.offsets[1] - entry.offsets[0];
  if (const auto type = bytes_by_type().find(entry.dtype);
      type != bytes_by_type().end() && type->second * product(*entry.shape) != bytes) {
    throw entry.refusal(formatted("its shape takes {} bytes, and its offsets span {}",
                                  type->second * product(*entry.shape), bytes));
  }
  if (entry.dtype == "F4" && 2 * bytes != product(*entry.shape)) {
    throw entry.refusal(
        formatted("its shape has {} elements of 4 bits, and its offsets span {} bytes",
                  product(*entry.shape), bytes));
  }
  if (entry.offsets[1] > file_bytes - data_start) {
    throw InputError(
        formatted("it is truncated: tensor {} ends {} bytes past its end; download it again",
                  in_quotes(entry.name), entry.offsets[1] - (file_bytes - data_start)));
  }
  return {std::move(entry.name),         std::move(entry.dtype),
          *std::move(entry.shape),       nullptr,
          data_start + entry.offsets[0], bytes};
}

SafetensorsHeader parse_header(std::string_view header, std::uint64_t file_bytes) {
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
  std::optional<Entry> entry;
  const auto finish = [&] {
    if (entry)
      tensors.push_back(tensor_of(*std::move(entry), length_bytes + header.size(), file_bytes));
  };
  walk_json(header, [&](JsonPath path, const JsonValue& value) {
    if (path.empty()) return;
    if (path[0] == "__metadata__") {
      const auto* const text = std::get_if<std::string>(&value);
      if (path.size() == 2 && text != nullptr) metadata[path[1]] = *text;
    } else if (path.size() == 1) {
      if (path[0].size() > most_name_bytes)
        throw InputError(formatted("a tensor's name has over {} bytes", most_name_bytes));
      finish();
      entry = Entry{path[0]};
    } else if (entry) {
      entry->take(path.subspan(1), value);
    }
  });
  finish();
  return {std::move(tensors), std::move(metadata)};
}

void refuse_overlaps(std::vector<StoredTensor>& tensors) {
  std::ranges::sort(tensors, {}, [](const StoredTensor& x) { return std::tie(x.offset, x.bytes); });
  const StoredTensor* before = nullptr;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes == 0) continue;
    if (before != nullptr && tensor.offset < before->offset + before->bytes) {
      throw InputError(formatted("the offsets of tensors {} and {} overlap",
                                 in_quotes(before->name), in_quotes(tensor.name)));
    }
    before = &tensor;
  }
}

}  // namespace

void refuse_foreign(const BinaryFile& file) {
  using namespace std::string_view_literals;
  constexpr const char* pickle =
      "it is a pickle or zip file, as torch.save and numpy.savez write; convert it to safetensors";
  constexpr std::array<std::pair<std::string_view, const char*>, 9> kinds{{
      {"version https://git-lfs", "it is a Git LFS pointer, not the data; run git lfs pull"},
      {"GGUF", "it is a GGUF file; get the model as safetensors"},
      {"PK\x03\x04", pickle},
      {"\x80\x02", pickle},
      {"\x80\x03", pickle},
      {"\x80\x04", pickle},
      {"\x80\x05", pickle},
      {"\x93NUMPY", "it is a NumPy file; save the array as safetensors"},
      {"<", "it is a web page, as a failed download leaves; download it again"},
  }};
  const std::string start = file.text(0, 32);
  if (start.empty()) throw file.refusal("it is empty");
  // A header's length can begin as any of these do.
  if (start.size() > length_bytes && start.substr(4, 5) == "\0\0\0\0{"sv) return;
  for (const auto& [magic, cause] : kinds) {
    if (start.starts_with(magic)) throw file.refusal(cause);
  }
}

SafetensorsHeader read_safetensors(const std::filesystem::path& path) {
  const BinaryFile file(path);
  refuse_foreign(file);
  if (file.size() <= length_bytes) throw file.refusal("it is truncated: it ends before its header");
  std::uint64_t header_bytes = 0;
  file.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (file.text(length_bytes, 1) != "{") throw file.refusal("it is not a safetensors file");
  if (header_bytes > most_header_bytes) {
    throw file.refusal(formatted("its header size of {} bytes is absurd: safetensors allows 100 MB",
                                 header_bytes));
  }
  if (header_bytes > file.size() - length_bytes)
    throw file.refusal("it is truncated inside its header; download it again");

  const std::string header = file.text(length_bytes, header_bytes);
  try {
    SafetensorsHeader parsed = parse_header(header, file.size());
    refuse_overlaps(parsed.tensors);
    const auto shared_path = std::make_shared<const std::filesystem::path>(path);
    for (StoredTensor& tensor : parsed.tensors) tensor.file = shared_path;
    return parsed;
  } catch (const InputError& error) {
    throw file.refusal(error.what());
  }
}

}  // namespace perclock::internal
