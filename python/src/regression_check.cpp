#include "regression_check.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/report/report.hpp"
#include "bench/report/terminal.hpp"
#include "bench/run/device_choice.hpp"
#include "tools/diff/diff.hpp"
#include "tools/diff/regression_check.hpp"

namespace perclock::internal {
namespace {

namespace nb = nanobind;
using Text = std::optional<std::string>;

void read_option(const char* name, const Text& given, const auto& read) {
  try {
    if (given) read(*given);
  } catch (const InputError& error) {
    throw InputError(formatted("--perclock-{}={}: {}", name, *given, error.what()));
  }
}

class RegressionCheck {
 public:
  RegressionCheck(const std::filesystem::path& path, const std::string& margin, const Text& spread,
                  const Text& allowed)
      : before_(load_times(path)) {
    Settings settings;
    read_option("margin", margin,
                [&](const auto& text) { apply_setting(settings, "margin", text); });
    rules_.margin = settings.margin;
    read_option("spread", spread, [&](const auto& text) { rules_.spread = parse_spread(text); });
    read_option("allow", allowed, [&](const auto& text) { allow(rules_, text); });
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

void bind_regression_check(nb::module_& module, nb::class_<Outcome>& outcome) {
  outcome
      .def_static("gathering",
                  [](const std::string& name) { return Outcome{{.job = Job::run, .name = name}}; })
      .def("gather", [](Outcome& self, const std::string& name,
                        const Outcome& run) { gather(self.study, name, run.study); })
      .def("mark_stopped", [](Outcome& self, const std::string& why) {
        self.study.stop = Stop{Stop::Cause::interrupted, why};
      });
  nb::class_<RegressionCheck>(module, "RegressionCheck")
      .def(nb::init<const std::filesystem::path&, const std::string&, const Text&, const Text&>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("judge", &RegressionCheck::judge);
  module.def(
      "check_defaults",
      [](const Text& device, const Text& regime, const Text& budget) {
        Settings settings;
        // To read "cuda" would start CUDA before the tests do. "cpu" is Python's word for the host.
        if (device != "cuda" && device != "cpu") read_option("device", device, parse_device);
        read_option("regime", regime,
                    [&](const auto& text) { apply_setting(settings, "regime", text); });
        read_option("budget", budget,
                    [&](const auto& text) { apply_setting(settings, "budget", text); });
      },
      nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("check_writable", [](const std::filesystem::path& path) { check_writable(path); });
}

}  // namespace perclock::internal
