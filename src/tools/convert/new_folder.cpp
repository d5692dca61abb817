#include "tools/convert/new_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

namespace fs = std::filesystem;

InputError folder_refusal(const fs::path& place, const std::string& cause) {
  return InputError{formatted("{}: {}", place.string(), cause)};
}

// The new folder takes the place of the empty one, which a mount point cannot give up, and which
// would leave a shell that stands in it with nothing.
bool is_replaceable(const fs::path& empty) {
  struct stat own{};
  struct stat parent{};
  return stat(empty.c_str(), &own) == 0 && stat(empty.parent_path().c_str(), &parent) == 0 &&
         own.st_dev == parent.st_dev && !equivalent(empty, fs::current_path());
}

}  // namespace

NewFolder::NewFolder(const fs::path& place, std::uint64_t bytes) {
  try {
    place_ = weakly_canonical(absolute(place));
    if (!place_.has_filename()) place_ = place_.parent_path();
    if (exists(symlink_status(place_))) {
      if (!is_directory(place_) || !is_empty(place_))
        throw folder_refusal(place, "it exists, and nothing is overwritten; name a new folder");
      if (!is_replaceable(place_))
        throw folder_refusal(
            place, "it is a mount point or the working directory; name a new folder inside it");
    }
    create_directories(place_.parent_path());
    if (const std::uint64_t available = space(place_.parent_path()).available; available < bytes) {
      throw folder_refusal(place, formatted("it needs {}, and its disk has {} free",
                                            format_si(static_cast<double>(bytes), "B", 3),
                                            format_si(static_cast<double>(available), "B", 3)));
    }
    for (int attempt = 0; hidden_.empty(); ++attempt) {
      const fs::path name =
          place_.parent_path() / formatted(".{}.partial-{}", place_.filename().string(), attempt);
      if (create_directory(name)) hidden_ = name;
    }
  } catch (const fs::filesystem_error& error) {
    throw folder_refusal(place, "it cannot be created: " + error.code().message());
  }
}

NewFolder::~NewFolder() {
  if (std::error_code ignored; !hidden_.empty()) remove_all(hidden_, ignored);
}

void NewFolder::publish() {
  fs::rename(hidden_, place_);  // it fails if something has been put there meanwhile
  hidden_.clear();
}

ShardWriter::ShardWriter(fs::path path, std::vector<StoredTensor> tensors)
    : path_(std::move(path)) {
  // The widest types come first, so that each tensor is aligned.
  const auto width = [](const StoredTensor& x) {
    return x.bytes / std::max<std::uint64_t>(product(x.shape), 1);
  };
  std::ranges::sort(tensors, [&](const StoredTensor& a, const StoredTensor& b) {
    return width(a) != width(b) ? width(a) > width(b) : a.name < b.name;
  });
  nlohmann::ordered_json entries{{"__metadata__", {{"format", "pt"}}}};
  for (std::uint64_t offset = 0; const StoredTensor& each : tensors) {
    entries[each.name] = {{"dtype", each.dtype},
                          {"shape", each.shape},
                          {"data_offsets", {offset, offset + each.bytes}}};
    next_offsets_[each.name] = std::exchange(offset, offset + each.bytes);
  }
  std::string header = entries.dump();
  header.resize(round_up(header.size(), sizeof(std::uint64_t)), ' ');
  const auto length =
      std::bit_cast<std::array<char, sizeof(std::uint64_t)>>(std::uint64_t{header.size()});
  header.insert(0, length.data(), length.size());
  for (auto& [name, offset] : next_offsets_) offset += header.size();
  header_ = std::move(header);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
}

ShardWriter::~ShardWriter() { close(descriptor_); }

void ShardWriter::append(const std::string& tensor, std::span<const std::byte> bytes) {
  std::uint64_t& offset = next_offsets_.at(tensor);
  write_at(std::exchange(offset, offset + bytes.size()), bytes);
}

void ShardWriter::finish() {
  write_at(0, std::as_bytes(std::span(header_)));
  if (fsync(descriptor_) != 0) fail();
}

void ShardWriter::write_at(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void ShardWriter::fail() const {
  throw std::system_error(errno, std::generic_category(),
                          "cannot write " + in_quotes(path_.filename().string()));
}

}  // namespace perclock::internal
