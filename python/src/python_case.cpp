#include "python_case.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include "core/names.hpp"
#include "tensor.hpp"

namespace perclock::internal {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// A Python callable finds its stream through its framework.
Call call_of(nb::handle function, Crossing& crossing) {
  return [function, &crossing](Stream /*stream*/) { crossing([&] { function(); }); };
}

std::vector<Array> arrays_of(nb::handle named_tensors) {
  std::vector<Array> arrays;
  for (const nb::handle pair : named_tensors) {
    arrays.push_back(nb::cast<const Tensor&>(pair[1]).array(nb::cast<std::string>(pair[0])));
  }
  return arrays;
}

std::optional<DType> dtype_of(nb::handle prepared, const char* name) {
  const auto text = field<std::optional<std::string>>(prepared, name);
  return text ? std::optional(parse_name<DType>(name, *text)) : std::nullopt;
}

// `with redirect(stream, capturing): launches()`
void within(nb::handle redirect, Stream stream, bool capturing,
            const std::function<void()>& launches, Crossing& crossing) {
  const std::shared_ptr<nb::object> leave = crossing([&] {
    return shared_with_python(redirect(reinterpret_cast<std::uintptr_t>(stream), capturing));
  });
  std::exception_ptr failure;
  try {
    launches();
  } catch (...) {
    failure = std::current_exception();
  }
  crossing([&] { leave->attr("close")(); });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Callable callable_of(nb::handle prepared, Crossing& crossing) {
  // The owner keeps alive every handle that is taken below.
  Callable callable{.label = field<std::string>(prepared, "label"),
                    .code_id = field<std::string>(prepared, "code_id"),
                    .check_takes_result = field<bool>(prepared, "check_takes_result"),
                    .operands = arrays_of(prepared.attr("operands")),
                    .operands_are_writable = field<bool>(prepared, "operands_are_writable"),
                    .outputs = arrays_of(prepared.attr("outputs")),
                    .amounts = {field<std::optional<double>>(prepared, "flops"),
                                field<std::optional<double>>(prepared, "bytes"),
                                field<std::optional<double>>(prepared, "units"),
                                dtype_of(prepared, "dtype"), dtype_of(prepared, "accumulate")},
                    .owner = shared_with_python(nb::borrow(prepared))};
  for (const nb::handle call : prepared.attr("calls")) {
    callable.calls.push_back(call_of(call, crossing));
  }
  if (const auto setup = field<nb::object>(prepared, "setup"); !setup.is_none()) {
    callable.setup = call_of(setup, crossing);
  }
  if (const auto check = field<nb::object>(prepared, "check"); !check.is_none()) {
    callable.check = [check = nb::handle(check), &crossing] {
      return crossing([&] { return nb::cast<std::optional<std::string>>(check()); });
    };
  }
  if (const auto enter = field<nb::object>(prepared, "enter"); !enter.is_none()) {
    callable.enter = [call = call_of(enter, crossing)] { call(nullptr); };
  }
  const auto redirect = field<nb::object>(prepared, "redirect");
  callable.redirected = [redirect = nb::handle(redirect), &crossing](
                            Stream stream, bool capturing, const std::function<void()>& launches) {
    within(redirect, stream, capturing, launches, crossing);
  };
  return callable;
}

ScriptLoader script_loader(nb::handle load, Crossing& crossing) {
  return [load, &crossing](const std::string& file, const std::string& function,
                           const std::map<std::string, std::string>& arguments, DeviceKind device) {
    return crossing([&] {
      // A script that cannot make its case is bad input, and gives its reason in place of one.
      const nb::object made = load(file, function, arguments, device == DeviceKind::host);
      if (nb::isinstance<nb::str>(made)) throw InputError(nb::cast<std::string>(made));
      return callable_of(made, crossing);
    });
  };
}

}  // namespace perclock::internal
