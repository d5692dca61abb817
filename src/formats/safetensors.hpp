#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace perclock::internal {

/// The format's own limit, which also serves for an index.
inline constexpr std::uint64_t most_header_bytes = 100'000'000;

struct SafetensorsHeader {
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// One file's header. Each tensor lies whole in the file, apart from the
/// others, and is as large as its shape says if its type is known. Throws InputError, which names
/// the file and the cause.
SafetensorsHeader read_safetensors(const std::filesystem::path& path);

/// Throws InputError if the file starts as something that is often mistaken for a checkpoint.
void refuse_foreign(const BinaryFile& file);

}  // namespace perclock::internal
