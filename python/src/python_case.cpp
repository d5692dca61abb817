#include "python_case.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include "base/names.hpp"
#include "tensor.hpp"

namespace perclock::internal {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// A Python callable finds its stream through its framework.
Call call_of(nb::handle function, Interpreter& python) {
  return [function, &python](Stream /*stream*/) { python([&] { function(); }); };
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

std::vector<HeldArray> held_arrays(nb::handle list_them, Interpreter& python) {
  return python([&] {
    std::vector<HeldArray> arrays;
    for (const nb::handle pair : list_them()) {
      const auto& tensor = nb::cast<const Tensor&>(pair[1]);
      arrays.push_back({tensor.array(nb::cast<std::string>(pair[0])),
                        shared_with_python(nb::borrow(pair)), tensor.is_writable()});
    }
    return arrays;
  });
}

Introspection introspection_of(nb::handle outputs, Interpreter& python) {
  const auto lister = [&](const char* method) {
    return [list_them = shared_with_python(field<nb::object>(outputs, method)), &python] {
      return held_arrays(*list_them, python);
    };
  };
  return {
      .call_and_keep = [outputs, &python](
                           Stream /*stream*/) { python([&] { outputs.attr("call_and_keep")(); }); },
      .returned = lister("returned"),
      .known_to_check = lister("known_to_check"),
      .poison_free_memory =
          [outputs, &python](std::byte poison) {
            return python([&] {
              const int value = std::to_integer<int>(poison);
              return nb::cast<bool>(outputs.attr("poison_free_memory")(value));
            });
          },
      .remarks =
          [outputs, &python] {
            return python([&] {
              const nb::object said = outputs.attr("remarks")();
              return ResultRemarks{field<bool>(said, "own_stream"),
                                   field<std::optional<std::string>>(said, "difference"),
                                   field<std::optional<double>>(said, "largest_error"),
                                   field<std::optional<double>>(said, "tolerance")};
            });
          },
      .check_takes_result = field<bool>(outputs, "check_takes_result")};
}

// `with frameworks.redirect(stream, capturing): launches()`
void within(nb::handle frameworks, Stream stream, bool capturing,
            const std::function<void()>& launches, Interpreter& python) {
  const std::shared_ptr<nb::object> leave = python([&] {
    const auto address = reinterpret_cast<std::uintptr_t>(stream);
    return shared_with_python(frameworks.attr("redirect")(address, capturing));
  });
  std::exception_ptr failure;
  try {
    launches();
  } catch (...) {
    failure = std::current_exception();
  }
  python([&] { leave->attr("close")(); });
  if (failure) std::rethrow_exception(failure);
}

// Frameworks refuse what they cannot capture with a RuntimeError, often before CUDA sees any of it.
void redirect(nb::handle frameworks, Stream stream, bool capturing,
              const std::function<void()>& launches, Interpreter& python) {
  try {
    within(frameworks, stream, capturing, launches, python);
  } catch (const PythonFailure& failure) {
    if (!capturing || !python([&] { return failure.matches(PyExc_RuntimeError); })) throw;
    throw NotReplayable(std::string("a captured call raised ") + failure.what());
  }
}

std::shared_ptr<void> borrow(nb::handle frameworks, std::size_t bytes, Interpreter& python) {
  return python([&]() -> std::shared_ptr<void> {
    const nb::object tensor = frameworks.attr("borrow")(bytes);
    if (tensor.is_none()) return nullptr;
    return {shared_with_python(tensor), nb::cast<const Tensor&>(tensor).array("").data};
  });
}

}  // namespace

Callable callable_of(nb::handle prepared, Interpreter& python) {
  // The owner keeps alive every handle that is taken below.
  Callable callable{
      .label = field<std::string>(prepared, "label"),
      .code_id = field<std::string>(prepared, "code_id"),
      .cloned = field<bool>(prepared, "cloned"),
      .bytes_counted = field<bool>(prepared, "bytes_counted"),
      .introspection = introspection_of(field<nb::object>(prepared, "introspection"), python),
      .operands = arrays_of(prepared.attr("operands")),
      .operands_are_writable = field<bool>(prepared, "operands_are_writable"),
      .outputs = arrays_of(prepared.attr("outputs")),
      .amounts = {field<std::optional<double>>(prepared, "flops"),
                  field<std::optional<double>>(prepared, "bytes"),
                  field<std::optional<double>>(prepared, "units"), dtype_of(prepared, "dtype"),
                  dtype_of(prepared, "accumulate")},
      .owner = shared_with_python(nb::borrow(prepared))};
  for (const nb::handle call : prepared.attr("calls")) {
    callable.calls.push_back(call_of(call, python));
  }
  if (const auto setup = field<nb::object>(prepared, "setup"); !setup.is_none()) {
    callable.setup = call_of(setup, python);
  }
  if (const auto check = field<nb::object>(prepared, "check"); !check.is_none()) {
    callable.check = [check = nb::handle(check), &python] {
      return python([&] { return nb::cast<std::optional<std::string>>(check()); });
    };
  }
  if (const auto enter = field<nb::object>(prepared, "enter"); !enter.is_none()) {
    callable.enter = [call = call_of(enter, python)] { call(nullptr); };
  }
  const nb::handle frameworks = field<nb::object>(prepared, "frameworks").ptr();
  callable.redirected = [frameworks, &python](Stream stream, bool capturing,
                                              const std::function<void()>& launches) {
    redirect(frameworks, stream, capturing, launches, python);
  };
  callable.captured_bytes_in_use = [frameworks, &python] {
    return python(
        [&] { return nb::cast<std::uint64_t>(frameworks.attr("captured_bytes_in_use")()); });
  };
  callable.borrow_memory = [frameworks, &python](std::size_t bytes) {
    return borrow(frameworks, bytes, python);
  };
  return callable;
}

ScriptLoader script_loader(nb::handle load, Interpreter& python) {
  return [load, &python](const std::string& file, const std::string& function,
                         const std::map<std::string, std::string>& arguments, DeviceKind device) {
    return python([&] {
      // A script that cannot make its case is bad input, and gives its reason in place of one.
      const nb::object made = load(file, function, arguments, device == DeviceKind::host);
      if (nb::isinstance<nb::str>(made)) throw InputError(nb::cast<std::string>(made));
      if (nb::isinstance(made, PyExc_BaseException)) throw_marked<InputError>(made, describe(made));
      return callable_of(made, python);
    });
  };
}

}  // namespace perclock::internal
