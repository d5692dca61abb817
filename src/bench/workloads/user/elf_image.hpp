#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace perclock::internal {

// The bytes of a shared library. Each function throws InputError if they are not that.

std::string read_image(const std::filesystem::path& path);

/// GCC marks the statics of templates and inline functions as unique in the process, even in a
/// library that is opened locally. Two builds of one source would then share their tables.
void make_unique_symbols_local(std::string& image);

/// The libraries that it links and finds through its own search path, by the name that it asks for.
std::map<std::string, std::filesystem::path> own_dependencies(const std::string& image,
                                                              const std::filesystem::path& folder);

}  // namespace perclock::internal
