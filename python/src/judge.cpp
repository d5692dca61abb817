#include "judge.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "addresses.hpp"
#include "base/files.hpp"
#include "bench/device/cuda/cuda_device.hpp"
#include "bench/device/host/machine.hpp"
#include "bench/report/terminal.hpp"
#include "bench/workloads/user/poison.hpp"
#include "interpreter.hpp"
#include "tools/judge/call_timer.hpp"
#include "tools/judge/judgement.hpp"

namespace perclock::internal {
namespace {

// To, from, and bytes.
using Copies = std::vector<std::tuple<Address, Address, std::size_t>>;

// On a GPU they are enqueued on the default stream.
void copy_all(bool on_gpu, const Copies& copies) {
  for (const auto& [to, from, bytes] : copies) {
    if (on_gpu && bytes > 0) {
      check_cuda(cudaMemcpyAsync(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes,
                                 cudaMemcpyDefault, nullptr),
                 "copying an array");
    } else {
      std::copy_n(std::bit_cast<std::byte*>(from), bytes, std::bit_cast<std::byte*>(to));
    }
  }
}

// A socket, and what to send on it. One byte comes back.
using Handshake = std::tuple<int, nb::bytes>;

void shake_hands(int socket, const nb::bytes& ready) {
  char answer = 0;
  if (TEMP_FAILURE_RETRY(write(socket, ready.c_str(), ready.size())) < 0 ||
      TEMP_FAILURE_RETRY(read(socket, &answer, 1)) != 1)
    throw std::runtime_error("the referee has gone");
}

// It keeps the GIL, so that no Python code gets between the handshake, the call and its copies.
auto time_call(CallTimer& timer, const nb::callable& call, std::optional<double> timeout_s,
               const std::optional<Handshake>& handshake) {
  if (handshake) std::apply(shake_hands, *handshake);
  Copies copies;
  const Timing timing = timer.time([&] { copies = nb::cast<Copies>(call()); },
                                   [&] { copy_all(timer.is_on_gpu(), copies); }, timeout_s);
  return std::tuple(timing.elapsed_s, timing.cycles, timing.host_s, timing.gate_timed_out);
}

// Memory of the current GPU that other processes can open.
class SharedGpuMemory {
 public:
  explicit SharedGpuMemory(std::size_t bytes) : memory_(allocate_on_device(bytes)) {
    check_cuda(cudaIpcGetMemHandle(&handle_, memory_.get()), "sharing memory between processes");
  }

  explicit SharedGpuMemory(const nb::bytes& handle) {
    std::memcpy(&handle_, handle.c_str(), std::min(handle.size(), sizeof handle_));
    void* opened = nullptr;
    check_cuda(cudaIpcOpenMemHandle(&opened, handle_, cudaIpcMemLazyEnablePeerAccess),
               "opening another process's memory");
    memory_ = {opened, cudaIpcCloseMemHandle};
  }

  nb::bytes handle() const { return nb::bytes(&handle_, sizeof handle_); }
  Address address() const { return std::bit_cast<Address>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
  cudaIpcMemHandle_t handle_{};
};

auto timing_of(const std::vector<std::tuple<double, double, std::optional<double>>>& given,
               double margin, int candidates) {
  std::vector<Round> rounds;
  for (const auto& [reference_s, submission_s, cycles] : given)
    rounds.push_back({reference_s, submission_s, cycles});
  const JudgedTiming timing = judge_timing(rounds, {margin, candidates});
  const auto as_map = [](const Estimate& x) {
    return std::map<std::string, double>{{"value", x.value}, {"low", x.low}, {"high", x.high}};
  };
  nb::dict fields;
  fields["verdict"] = std::string(name_of(timing.verdict));
  fields["speedup"] = as_map(timing.speedup);
  fields["cycle_speedup"] =
      timing.cycle_speedup ? nb::cast(as_map(*timing.cycle_speedup)) : nb::none();
  fields["time_s"] = timing.time_s;
  fields["reference_time_s"] = timing.reference_time_s;
  return std::tuple(fields, timing.is_precise);
}

Listing ranked_listing(const std::string& json) {
  Judgement judgement = judgement_from_json(json);
  rank_submissions(judgement);
  return listing_of(judgement);
}

// Makes the GPU current for good, and gives the device's name.
std::string choose_device(std::optional<int> gpu) {
  if (!gpu) return cpu_name();
  check_cuda(cudaSetDevice(*gpu), "choosing a GPU");
  return describe_gpu(*gpu).name;
}

}  // namespace

PythonJudge judge_through(nb::handle function) {
  return [function](const JudgeRequest& request) {
    const std::vector<std::filesystem::path> files(request.files.begin(), request.files.end());
    const nb::gil_scoped_acquire locked;
    // It returns an error's words, since Python's own would come with a traceback.
    const auto [json, input_error, device_error] =
        nb::cast<std::tuple<std::string, std::string, std::string>>(
            function(files, request.options));
    if (!input_error.empty()) throw InputError(input_error);
    if (!device_error.empty()) throw DeviceError(device_error);
    return json;
  };
}

void bind_judge(nb::module_& module) {
  nb::class_<CallTimer>(module, "CallTimer")
      .def(nb::init<bool>())
      .def("time", time_call, nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<SharedGpuMemory>(module, "SharedGpuMemory")
      .def(nb::init<std::size_t>())
      .def(nb::init<const nb::bytes&>())
      .def_prop_ro("handle", &SharedGpuMemory::handle)
      .def_prop_ro("address", &SharedGpuMemory::address);
  nb::class_<Listing>(module, "Listing")
      .def_ro("json", &Listing::json)
      .def(
          "text",
          [](const Listing& self, std::optional<std::size_t> width) {
            return render_for_terminal(self.page, width);
          },
          nb::arg().none())
      .def("save", [](const Listing& self, const std::filesystem::path& path) {
        check_writable(path);
        const Reported one{.listing = &self};
        write_atomically(path, render({&one, 1}, format_of(path)));
      });
  module.def("copy_memory", copy_all);
  module.def("judge_timing", timing_of);
  module.def("judge_listing", ranked_listing);
  module.def("choose_device", choose_device, nb::arg().none());
  // Python has none where it was built for an old glibc, as conda-forge's is.
  module.def("memfd_create", [] {
    const int descriptor = memfd_create("perclock", MFD_CLOEXEC);
    if (descriptor < 0) throw std::system_error(errno, std::generic_category());
    return descriptor;
  });
  module.def("wait_for_gpu", [] { wait_for_device(); });
  module.def("on_poisoned_heap", [](const nb::callable& call) {
    const PoisonedHeap heap(std::byte{0xFF});
    return call();
  });
}

}  // namespace perclock::internal
