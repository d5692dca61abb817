#include "workloads/user/script.hpp"

#include <utility>

#include "core/text.hpp"
#include "perclock/error.hpp"
#include "workloads/user/user_file.hpp"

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
          .build = [=](Workshop& workshop, Description description) {
            return make_callable_workload(load(file, function, arguments, workshop.device()), &spec,
                                          workshop, std::move(description));
          }};
}

}  // namespace perclock::internal
