#include "workloads/user/user_file.hpp"

#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/format.hpp"
#include "formats/binary_file.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

std::string existing_file(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) throw InputError(std::generic_category().message(errno));
  if (!std::filesystem::is_regular_file(path)) throw InputError("not a regular file");
  return path;
}

std::string fingerprint_of_file(const std::string& path) {
  const BinaryFile file(path);
  const std::string bytes = file.text(0, file.size());
  return formatted("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace perclock::internal
