#include "perclock/perclock.hpp"

#include <algorithm>
#include <exception>
#include <memory>
#include <utility>

#include "bench/run/job.hpp"
#include "bench/run/options.hpp"
#include "bench/run/provenance.hpp"

namespace perclock {
namespace {

bool has_more_than_a_name(const Case& given) {
  return given.setup || given.check || !given.operands.empty() || !given.outputs.empty() ||
         given.flops || given.bytes || given.units || given.dtype || given.accumulate;
}

internal::Callable callable_of(const Case& given) {
  const Call* const single = std::get_if<Call>(&given.work);
  internal::Callable callable{
      .label = "callable",
      .calls = single != nullptr ? std::vector{*single} : std::get<std::vector<Call>>(given.work),
      .setup = given.setup,
      .operands = given.operands,
      .outputs = given.outputs,
      .amounts = {given.flops, given.bytes, given.units, given.dtype, given.accumulate}};
  if (given.check) {
    callable.check = [check = given.check]() -> std::optional<std::string> {
      if (check()) return std::nullopt;
      return "the check returned false";
    };
  }
  return callable;
}

internal::CaseRequest request_of(const Case& given) {
  const auto name = given.name.empty() ? std::nullopt : std::optional(given.name);
  const auto* const text = std::get_if<std::string>(&given.work);
  if (text == nullptr) return {callable_of(given), name};
  if (has_more_than_a_name(given)) {
    throw InputError(*text + ": a workload string describes itself, and takes only a name");
  }
  return {*text, name};
}

Result observed(const Options& options,
                const std::function<internal::Study(const internal::Observer&)>& job) {
  std::exception_ptr failure;
  internal::Observer observer{.on_failure = [&](const std::exception_ptr& e) { failure = e; }};
  if (options.stop_requested) observer.stop_requested = options.stop_requested;
  auto study = std::make_shared<const internal::Study>(job(observer));
  if (failure) std::rethrow_exception(failure);
  return Result(std::move(study));
}

Result run(internal::Job job, const std::vector<Case>& cases, const Options& options) {
  internal::Request request = internal::request_from(job, options);
  for (const Case& each : cases) request.cases.push_back(request_of(each));
  return observed(options, [&](const internal::Observer& observer) {
    return study_of(run_job(request, observer));
  });
}

// Its cases come from a workload string, or else from `make`.
Result run(internal::Job job, const std::optional<std::string>& workload, const MakeCase& make,
           const Grid& over, std::optional<Objective> objective, const Options& options) {
  internal::StudyRequest request = internal::study_request_from(job, options, workload, over);
  request.objective = objective;
  request.make_case = [&](const internal::StudyCase& planned) {
    std::map<std::string, std::string> values;
    for (const auto& [key, value] : planned.factors) values[key] = value;
    return request_of(make(values)).work;
  };
  return observed(options,
                  [&](const internal::Observer& observer) { return run_study(request, observer); });
}

}  // namespace

Result measure(const Case& subject, const Options& options) {
  return run(internal::Job::measure, {subject}, options);
}

Result measure(const Work& work, const Options& options) {
  return measure(Case{.work = work}, options);
}

Result compare(const std::vector<Case>& cases, const Options& options) {
  return run(internal::Job::compare, cases, options);
}

Result sweep(const std::string& workload, const Grid& over, const Options& options) {
  return run(internal::Job::sweep, workload, {}, over, std::nullopt, options);
}

Result sweep(const MakeCase& make, const Grid& over, const Options& options) {
  return run(internal::Job::sweep, std::nullopt, make, over, std::nullopt, options);
}

Result tune(const std::vector<Case>& candidates, Objective objective, const Options& options) {
  std::vector<std::string> names;
  for (const Case& each : candidates) {
    if (each.name.empty()) throw InputError("each candidate needs a name");
    names.push_back(each.name);
  }
  const MakeCase make = [&](const auto& values) {
    return *std::ranges::find(candidates, values.begin()->second, &Case::name);
  };
  return run(internal::Job::tune, std::nullopt, make,
             {{std::string(internal::workload_key), names}}, objective, options);
}

Result tune(const std::string& workload, const Grid& over, Objective objective,
            const Options& options) {
  return run(internal::Job::tune, workload, {}, over, objective, options);
}

std::string version() { return internal::version(); }

}  // namespace perclock
