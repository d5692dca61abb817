#include "perclock/perclock.hpp"

#include <exception>
#include <memory>
#include <utility>

#include "app/job.hpp"
#include "app/options.hpp"
#include "app/provenance.hpp"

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

Result run(internal::Job job, const std::vector<Case>& cases, const Options& options) {
  internal::Request request = internal::request_from(job, options);
  for (const Case& each : cases) request.cases.push_back(request_of(each));

  std::exception_ptr failure;
  internal::Observer observer{.on_failure = [&](const std::exception_ptr& e) { failure = e; }};
  if (options.stop_requested) observer.stop_requested = options.stop_requested;
  auto result = std::make_shared<const internal::Result>(internal::run_job(request, observer));
  if (failure) std::rethrow_exception(failure);
  return Result(std::move(result));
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

std::string version() { return internal::version(); }

}  // namespace perclock
