// perclock._native. python/perclock/_native.pyi describes it.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <system_error>

#include "base/units.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/analysis/lookup.hpp"
#include "bench/analysis/race.hpp"
#include "bench/device/cuda/cuda_device.hpp"
#include "bench/model/kernel_name.hpp"
#include "bench/report/report.hpp"
#include "bench/report/terminal.hpp"
#include "bench/run/job.hpp"
#include "bench/run/options.hpp"
#include "bench/run/provenance.hpp"
#include "bench/store/study_json.hpp"
#include "bench/workloads/buffer.hpp"
#include "checkpoints.hpp"
#include "cli/command_line.hpp"
#include "fp4.hpp"
#include "judge.hpp"
#include "lossless.hpp"
#include "moe.hpp"
#include "plans.hpp"
#include "python_case.hpp"
#include "regression_check.hpp"
#include "tensor.hpp"

namespace perclock::internal {
namespace {

using Text = std::optional<std::string>;

template <NamedEnum E>
std::optional<E> choice(const char* what, const Text& text) {
  return text ? std::optional(parse_name<E>(what, *text)) : std::nullopt;
}

Options options_of(const nb::dict& given, const std::string& device,
                   std::optional<std::uintptr_t> stream) {
  Options options{.device = device};
  for_each_setting(
      [&](const SettingNames& names, auto /*field*/, auto option, auto parse, auto /*check*/) {
        if constexpr (!std::is_null_pointer_v<decltype(option)>) {
          using Value = decltype(parse(""));
          if (!given.contains(names.keyword)) return;
          if constexpr (std::is_enum_v<Value>) {
            options.*option = parse(nb::cast<std::string>(given[names.keyword]));
          } else {
            options.*option = nb::cast<Value>(given[names.keyword]);
          }
        }
      });
  if (given.contains("peak")) options.peak_file = nb::cast<std::string>(given["peak"]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows a stream by its address
  if (stream) options.stream = reinterpret_cast<Stream>(*stream);
  return options;
}

Outcome observed(Interpreter& python, DeviceKind device, bool calls_python,
                 const std::function<Study(const Observer&)>& job) {
  // On the host, reacquiring the GIL for each call would be timed with it.
  std::optional<nb::gil_scoped_release> unlocked;
  if (device == DeviceKind::cuda || !calls_python) unlocked.emplace();
  Study study = job({.stop_requested = [&] { return python.stop_requested(); },
                     .on_failure = [&](const std::exception_ptr& e) { python.keep(e); }});
  return {std::move(study), python.failure()};
}

Outcome run(const std::string& job, const std::vector<std::pair<Text, nb::object>>& cases,
            const nb::dict& options, const std::string& device,
            std::optional<std::uintptr_t> stream, nb::handle load_script) {
  Interpreter python;
  Request request = request_from(parse_name<Job>("job", job), options_of(options, device, stream));
  request.load_script = script_loader(load_script, python);
  if (options.contains("burst_s")) {
    const auto [warmup_s, measured_s] = nb::cast<std::pair<double, double>>(options["burst_s"]);
    request.shortcuts.burst = Burst{warmup_s, measured_s};
  }
  request.shortcuts.race = options.contains("race");
  request.shortcuts.lean = options.contains("lean");
  for (const auto& [name, work] : cases) {
    if (nb::isinstance<nb::str>(work)) {
      request.cases.push_back({nb::cast<std::string>(work), name});
    } else {
      request.cases.push_back({callable_of(work, python), name});
    }
  }

  const bool calls_python =
      needs_python(request) || std::ranges::any_of(cases, [](const auto& each) {
        return !nb::isinstance<nb::str>(each.second);
      });
  return observed(python, kind_of(request.device), calls_python,
                  [&](const Observer& observer) { return study_of(run_job(request, observer)); });
}

// `make(values)` gives a Prepared or a workload string, for each case that has no workload.
Outcome study(const std::string& job, const Text& workload,
              const std::vector<std::pair<std::string, std::vector<std::string>>>& over,
              nb::handle make, const Text& objective, const nb::dict& options,
              const std::string& device, std::optional<std::uintptr_t> stream,
              nb::handle load_script) {
  Interpreter python;
  StudyRequest request = study_request_from(parse_name<Job>("job", job),
                                            options_of(options, device, stream), workload, over);
  request.common.load_script = script_loader(load_script, python);
  request.objective = choice<Objective>("objective", objective);
  request.make_case = [&](const StudyCase& planned) {
    std::map<std::string, std::string> values;
    for (const auto& [key, value] : planned.factors) values[key] = value;
    return python([&]() -> std::variant<std::string, Callable> {
      const nb::object made = make(values);
      if (nb::isinstance<nb::str>(made)) return nb::cast<std::string>(made);
      return callable_of(made, python);
    });
  };
  return observed(python, kind_of(request.common.device), !workload || needs_python(request),
                  [&](const Observer& observer) { return run_study(request, observer); });
}

int command_line(const std::vector<nb::bytes>& words, nb::handle load_script, nb::handle judge) {
  std::vector<std::string> command;
  for (const nb::bytes& word : words) command.emplace_back(word.c_str(), word.size());
  Interpreter python;
  return run_command_line(command, script_loader(load_script, python), judge_through(judge));
}

std::optional<int> index_of(const std::string& device) {
  const DeviceChoice chosen = request_from(Job::measure, {.device = device}).device;
  return chosen.gpu ? std::optional(gpu_index(*chosen.gpu)) : std::nullopt;
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const PythonFailure& error) {
    error.restore();
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  }
}

using Terms = std::vector<std::pair<std::string, std::string>>;

std::vector<Factor> factors_of(const Terms& terms) {
  std::vector<Factor> factors;
  for (const auto& [key, value] : terms) factors.push_back({key, value});
  return factors;
}

std::size_t measurement_index(const Outcome& self, const std::string& name, const Text& regime,
                              const Terms& terms) {
  return look_up_measurement(self.study,
                             {name, choice<Regime>("regime", regime), factors_of(terms)});
}

std::string comparison_to_json(const Outcome& self, const std::string& name, const Text& regime,
                               const Terms& terms, const Text& against) {
  const Query query{name, choice<Regime>("regime", regime), factors_of(terms)};
  const auto [row, pair] = look_up_comparison(self.study, query, against);
  return pair_to_json(self.study, row, pair);
}

int copies_to_fill_cache(const std::string& device, std::uint64_t bytes) {
  const DeviceChoice chosen = request_from(Job::measure, {.device = device}).device;
  const DeviceInfo info =
      chosen.gpu ? describe_gpu(gpu_index(*chosen.gpu)) : open_device(chosen)->info();
  return copies_for(bytes, info.cache_bytes, Cache::cold);
}

void bind_outcome(nb::module_& module) {
  nb::class_<Outcome> outcome(module, "Outcome");
  bind_regression_check(module, outcome);
  outcome
      .def_static("from_json",
                  [](const std::string& text) { return Outcome{study_from_json(text)}; })
      .def("raise_failure",
           [](Outcome& self) {
             if (self.failure) std::rethrow_exception(std::exchange(self.failure, nullptr));
           })
      .def("json", [](const Outcome& self) { return study_to_json(self.study); })
      .def("html", [](const Outcome& self) { return render(self.study, Format::html); })
      .def("estimates_json", [](const Outcome& self) { return estimates_to_json(self.study); })
      .def(
          "text",
          [](const Outcome& self, std::optional<std::size_t> width, bool details) {
            return render_for_terminal(self.study, width, details ? Length::whole : Length::brief);
          },
          nb::arg().none(), nb::arg())
      .def_static("load",
                  [](const std::filesystem::path& path) { return Outcome{load_study(path)}; })
      .def_static("over_sizes", [] { return Outcome{{.job = Job::sweep}}; })
      .def("add_size",
           [](Outcome& self, const Terms& size, const Outcome& run) {
             add_size(self.study, factors_of(size), run.study.groups.at(0).result);
           })
      .def("race_times_s",
           [](const Outcome& self) {
             return race_times_s(self.study.groups.at(0).result.recording);
           })
      .def("save", [](const Outcome& self,
                      const std::filesystem::path& path) { save_study(self.study, path); })
      .def("measurement_index", measurement_index, nb::arg(), nb::arg().none(), nb::arg())
      .def("comparison_json", comparison_to_json, nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("call_times_s", [](const Outcome& self) {
        return series_of(
                   blocks_of(self.study.groups.at(0).result.recording, 0, Regime::interleaved))
            .time_s;
      });
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // a result that a traceback holds at exit is no leak
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  nb::register_exception_translator(translate);

  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<nb::handle>(), nb::arg().none())
      .def_prop_ro("is_writable", &Tensor::is_writable)
      .def_prop_ro("is_on_host", &Tensor::is_on_host);
  bind_outcome(module);
  bind_fp4(module);
  bind_checkpoints(module);
  bind_lossless(module);
  bind_moe(module);
  bind_plans(module);
  bind_judge(module);

  module.def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("study", study, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("command_line", command_line);
  module.def("gpu_index", index_of);
  module.def("copies_to_fill_cache", copies_to_fill_cache);
  module.def("free_gpu_bytes", [] { return free_bytes(DeviceKind::cuda); });
  module.def("short_kernel_name",
             [](const std::string& name) { return printable(short_name({name})); });
  module.def("parse_seconds", [](const std::string& text) { return parse_seconds(text); });
  module.def("parse_percent", [](const std::string& text) { return parse_percent(text); });
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("version", version);
}

}  // namespace
}  // namespace perclock::internal

NB_MODULE(_native, module) { perclock::internal::bind(module); }
