#include "tools/fleet/files.hpp"

#include <set>

#include "base/format.hpp"
#include "base/parallel.hpp"
#include "tools/common/command.hpp"
#include "tools/common/stored.hpp"
#include "tools/fleet/fleet.hpp"

namespace perclock::internal {

std::vector<std::filesystem::path> result_files_in(const std::vector<std::string>& paths) {
  std::set<std::filesystem::path> files;
  for (const std::filesystem::path path : paths) {
    if (std::error_code error; !is_directory(path, error)) {
      files.insert(path.lexically_normal());
      continue;
    }
    try {
      for (const auto& entry : std::filesystem::directory_iterator(path)) {
        // A hidden file is a write that has not finished, or another tool's.
        const std::string name = entry.path().filename();
        std::error_code error;
        if (!name.starts_with('.') && lowercase(name).ends_with(".json") &&
            !entry.is_directory(error) && !entry.is_fifo(error))
          files.insert(entry.path().lexically_normal());
      }
    } catch (const std::filesystem::filesystem_error& error) {
      throw InputError(formatted("{}: {}", path.string(), error.code().message()));
    }
  }
  return {files.begin(), files.end()};
}

Fleet survey_files(const std::vector<std::filesystem::path>& files, const std::string& source) {
  if (files.empty()) throw InputError(source + ": it holds no .json file");
  constexpr std::size_t typical_bytes = 150'000;
  std::vector<FleetMember> members(files.size());
  in_parallel(files.size(), files.size() * typical_bytes, [&](std::size_t i) {
    const std::string file = files[i].string();
    try {
      read_result_file(
          file, [&](JsonNode json) { members[i] = member_of(read_repeatable_study(json), file); });
    } catch (const InputError& error) {
      std::string_view reason = error.what();
      if (reason.starts_with(file + ": ")) reason.remove_prefix(file.size() + 2);
      members[i].problems = {{file, std::string(reason)}};
    }
  });
  Fleet fleet = survey_fleet(std::move(members), source);
  if (fleet.files > 0) return fleet;
  throw InputError(formatted("{}: no file has a figure{}", source,
                             fleet.problems.empty() ? ""
                                                    : formatted("; {}: {}", fleet.problems[0].file,
                                                                fleet.problems[0].reason)));
}

// `report` and `--device all` are its commands.
Tool fleet_tool() { return {.format = StoredFormat{fleet_schema, read_fleet_file}}; }

}  // namespace perclock::internal
