#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace perclock::internal {

/// A text file's contents, as UTF-8. Throws InputError, which names the file, if it cannot be read
/// or is larger than `most_bytes`.
std::string read_input(const std::filesystem::path& path, std::size_t most_bytes);

inline constexpr std::size_t most_result_bytes = std::size_t{1} << 30U;

/// A full disk, a full quota, and a limit on a file's size.
inline constexpr std::array lack_of_space{ENOSPC, EDQUOT, EFBIG};
inline bool is_lack_of_space(int cause) { return std::ranges::count(lack_of_space, cause) > 0; }

/// Throws InputError if write_atomically would fail, so that no run is made in vain. For lack of
/// space, it throws std::system_error.
void check_writable(const std::filesystem::path& path);

/// Replaces the file completely or not at all. A link is followed, and a pipe or a device is
/// written directly. Throws std::system_error.
void write_atomically(const std::filesystem::path& path, std::string_view text);

}  // namespace perclock::internal
