#include "tools/common/study_inputs.hpp"

#include <xxhash.h>

#include <cstdlib>
#include <functional>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/workloads/operands/generator.hpp"
#include "bench/workloads/operands/tensor_address.hpp"
#include "bench/workloads/spec.hpp"
#include "bench/workloads/user/elf_image.hpp"
#include "bench/workloads/user/script.hpp"
#include "kernels/fp4/tuning_table.hpp"

namespace perclock::internal {
namespace {

// Of this tensor alone, since the checkpoint around it may take minutes to read.
std::string fingerprint_of_tensor(const StoredTensor& tensor) {
  constexpr std::uint64_t piece = std::uint64_t{1} << 22U;
  XXH64_hash_t hash = 0;
  for (std::uint64_t first = 0; first < tensor.bytes; first += piece) {
    const std::vector<std::uint8_t> bytes = read_bytes(tensor, first, piece);
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  }
  std::string text = formatted("{:016x} {}", hash, tensor.dtype);
  for (const std::uint64_t extent : tensor.shape) text += formatted(" {}", extent);
  return text;
}

// What cannot be read is left out. The case that needs it fails, and says why.
void if_readable(const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): see above
  }
}

struct NamedInputs {
  std::set<std::string> tensors;
  std::set<std::filesystem::path> plugins;
  bool dispatches_fp4 = false;
};

NamedInputs inputs_named_by(const Study& plan) {
  NamedInputs named;
  for (const Experiment& experiment : plan.experiments) {
    for (const StudyCase& each : experiment.cases) {
      if (!each.workload) continue;
      const Spec spec(*each.workload);
      named.dispatches_fp4 |= spec.kind() == "nvfp4" || spec.kind() == "mxfp4";
      for (const auto& [key, value] : spec.values()) {
        if (names_file(value)) named.tensors.insert(value.substr(file_prefix.size()));
        if (spec.kind() == "so" && key == "path") named.plugins.insert(value);
      }
    }
  }
  return named;
}

}  // namespace

Fingerprints fingerprint_inputs(const Study& plan, const std::optional<std::string>& peak_path) {
  const auto [tensors, plugins, dispatches_fp4] = inputs_named_by(plan);
  Fingerprints inputs;
  const auto add_file = [&](const char* what, const std::string& path) {
    if_readable([&] {
      inputs.emplace(formatted("{} {}", what, in_quotes(printable(path))),
                     fingerprint_of_file(path));
    });
  };
  for (const std::string& place : tensors) {
    if_readable([&] {
      for (const StoredTensor& part : stored_parts(address_of(place))) {
        const std::string file = in_quotes(part.file->string());
        inputs.emplace(printable(part.name.empty() ? "the tensor file " + file
                                                   : formatted("the tensor {} in {}",
                                                               in_quotes(part.name), file)),
                       fingerprint_of_tensor(part));
      }
    });
  }
  for (const std::filesystem::path& path : plugins) {
    if_readable([&] {
      for (const auto& [name, file] :
           own_dependencies(read_image(path), absolute(path).parent_path()))
        add_file("the library", file);
    });
  }
  const char* const table = std::getenv(tuning_table_variable);
  if (dispatches_fp4 && table != nullptr) add_file("the tuning table", table);
  if (peak_path) add_file("the peak file", *peak_path);
  return inputs;
}

void require_same_inputs(const Fingerprints& before, const Fingerprints& now) {
  const auto refuse = [](const std::string& what, const char* how) {
    throw InputError(
        formatted("since the study began, {} {}; undo that, or delete its progress", what, how));
  };
  for (const auto& [what, fingerprint] : before) {
    if (!now.contains(what)) refuse(what, "has been removed or replaced");
    if (now.at(what) != fingerprint) refuse(what, "has changed");
  }
  for (const auto& [what, fingerprint] : now) {
    if (!before.contains(what)) refuse(what, "has been added");
  }
}

}  // namespace perclock::internal
