// A file is a signature, a version, the length of a Python dictionary, that, and then the data.

#include "formats/npy.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "formats/safetensors.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

constexpr std::string_view signature = "\x93NUMPY";
constexpr std::size_t most_dictionary_bytes = 10'000;  // NumPy's own limit

// What follows a key, from `opening` up to one of `endings`.
std::string_view entry(std::string_view dictionary, std::string_view key, char opening,
                       const char* endings) {
  const std::size_t start =
      dictionary.find(opening, std::min(dictionary.find(key), dictionary.size()) + key.size());
  const std::size_t end = dictionary.find_first_of(endings, std::min(start, dictionary.size()) + 1);
  if (end == std::string_view::npos) throw InputError(formatted("its header lacks {}", key));
  return trimmed(dictionary.substr(start + 1, end - start - 1));
}

DType parse_type(std::string_view descr) {
  static const std::map<std::string_view, DType> types{
      {"f2", DType::f16},   {"f4", DType::f32},   {"f8", DType::f64},   {"i1", DType::int8},
      {"u1", DType::uint8}, {"i2", DType::int16}, {"i4", DType::int32}, {"i8", DType::int64}};
  const auto found = types.find(descr.substr(descr.empty() ? 0 : 1));
  if (found != types.end()) return found->second;
  throw InputError(
      formatted("its type {} is no plain float or integer; save it as float32", in_quotes(descr)));
}

}  // namespace

NpyFile::NpyFile(const std::filesystem::path& path) {
  const BinaryFile file(path);
  const std::string start = file.text(0, 12);
  if (!start.starts_with(signature)) refuse_foreign(file);
  if (!start.starts_with(signature) || start.size() < 12)
    throw file.refusal("it is not a whole .npy file");
  const std::size_t length_bytes = start[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > most_dictionary_bytes)
    throw file.refusal(formatted("its header size of {} bytes is absurd", length));
  data_.file = std::make_shared<const std::filesystem::path>(path);
  data_.offset = 8 + length_bytes + length;
  if (data_.offset > file.size()) throw file.refusal("it is truncated inside its header");

  const std::string dictionary = file.text(8 + length_bytes, length);
  try {
    const std::string_view descr = entry(dictionary, "'descr'", '\'', "'");
    dtype_ = parse_type(descr);
    is_big_endian_ = descr.starts_with('>');
    is_column_major_ = entry(dictionary, "'fortran_order'", ':', ",}") == "True";
    for (const std::string_view extent : split(entry(dictionary, "'shape'", '(', ")"), ',')) {
      if (!trimmed(extent).empty())
        data_.shape.push_back(parse_count(trimmed(extent), 0, UINT64_MAX));
    }
    check_shape(data_.shape);
  } catch (const InputError& error) {
    throw file.refusal(error.what());
  }
  data_.bytes = product(data_.shape) * bytes_of(dtype_);
  if (data_.bytes > file.size() - data_.offset)
    throw file.refusal(formatted("it is truncated: its array takes {} bytes, and {} are there",
                                 data_.bytes, file.size() - data_.offset));
}

std::vector<double> NpyFile::values() const {
  std::vector<std::uint8_t> bytes = read_bytes(data_);
  const std::size_t width = bytes_of(dtype_);
  std::vector<double> values(product(shape()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::span stored = std::span(bytes).subspan(i * width, width);
    if (is_big_endian_) std::ranges::reverse(stored);
    std::uint64_t bits = 0;
    std::memcpy(&bits, stored.data(), width);
    std::size_t place = i;
    if (is_column_major_) {
      place = 0;
      for (std::size_t rest = i; const std::uint64_t extent : shape())
        place = place * extent + std::exchange(rest, rest / extent) % extent;
    }
    values[place] = decode(dtype_, bits);
  }
  return values;
}

bool is_npy(const std::filesystem::path& path) {
  return lowercase(path.extension().string()) == ".npy";
}

}  // namespace perclock::internal
