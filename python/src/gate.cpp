#include "gate.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "analysis/diff.hpp"
#include "app/gate.hpp"
#include "io/listing.hpp"
#include "io/output_file.hpp"
#include "io/terminal.hpp"

namespace perclock::internal {
namespace {

namespace nb = nanobind;
using Text = std::optional<std::string>;

class Gate {
 public:
  Gate(const std::filesystem::path& path, const std::string& margin, const Text& spread,
       const Text& allowed)
      : before_(load_times(path)) {
    Settings settings;
    apply_setting(settings, "margin", margin);
    rules_.margin = settings.margin;
    if (spread) rules_.spread = parse_spread(*spread);
    if (allowed) allow(rules_, *allowed);
  }

  std::pair<bool, std::string> judge(const Outcome& after, std::size_t width) const {
    const Diff diff = diff_runs(before_, times_of(after.study, "this run"), rules_);
    return {diff.passes(), render_for_terminal(listing_of(diff).page, width)};
  }

 private:
  RunTimes before_;
  DiffRules rules_;
};

}  // namespace

void bind_gate(nb::module_& module, nb::class_<Outcome>& outcome) {
  outcome
      .def_static("gathering",
                  [](const std::string& name) { return Outcome{{.job = Job::run, .name = name}}; })
      .def("gather", [](Outcome& self, const std::string& name,
                        const Outcome& run) { gather(self.study, name, run.study); })
      .def("mark_stopped", [](Outcome& self, const std::string& why) {
        self.study.stop = Stop{Stop::Cause::interrupted, why};
      });
  nb::class_<Gate>(module, "Gate")
      .def(nb::init<const std::filesystem::path&, const std::string&, const Text&, const Text&>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("judge", &Gate::judge);
  module.def("check_writable", [](const std::filesystem::path& path) { check_writable(path); });
}

}  // namespace perclock::internal
