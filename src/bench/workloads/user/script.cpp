#include "bench/workloads/user/script.hpp"

#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "formats/binary_file.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

bool is_script(std::string_view workload) {
  return lowercase(trimmed(split(workload, ',').front())) == "py";
}

Recipe script_recipe(const Spec& spec, const ScriptLoader& load) {
  if (!spec.has("file")) throw InputError("py needs a file, as in py,file=bench.py,fn=make");
  const std::string file = spec.get("file", "", existing_file);
  const std::string function = spec.get("fn", "make", [](const std::string& text) { return text; });
  if (!load) throw InputError("py workloads run only from Python or the command line");

  std::map<std::string, std::string> arguments = spec.values();
  std::erase_if(arguments, [](const auto& term) {
    return term.first == "file" || term.first == "fn" || chooses_operands(term.first);
  });
  return {.terms = terms_of(spec),
          .is_callable = true,
          .build = [=](BufferPool& pool, Description description) {
            return make_callable_workload(load(file, function, arguments, pool.device()), &spec,
                                          pool, std::move(description));
          }};
}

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
