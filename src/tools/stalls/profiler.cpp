#include "tools/stalls/profiler.hpp"

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

// The runtime has these, but their header is a package of its own.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
// NOLINTEND(readability-identifier-naming)

namespace perclock::internal {
namespace {

std::string as_pattern(const std::string& text) {
  std::string pattern;
  for (const char c : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string::npos) pattern += '\\';
    pattern += c == ':' ? '.' : c;  // a colon would end the field
  }
  return pattern;
}

std::string explain(const std::string& log, int status) {
  if (log.find("ERR_NVGPUCTRPERM") != std::string::npos) {
    return "this user may not read the GPU's performance counters. Run it as root (in a container, "
           "with --cap-add=SYS_ADMIN), or have an administrator put \"options nvidia "
           "NVreg_RestrictProfilingToAdminUsers=0\" in /etc/modprobe.d/profiling.conf and reboot";
  }
  constexpr std::string_view marker = "==ERROR==";
  for (const std::string_view line : split(log, '\n')) {
    if (line.starts_with(marker))
      return formatted("Nsight Compute failed: {}", trimmed(line.substr(marker.size())));
  }
  return status == 0 ? "no kernel was sampled: none was launched, or none has the name asked for"
                     : formatted("Nsight Compute exited with {}", status);
}

}  // namespace

std::string capture_samples(const Profiled& target) {
  const auto ncu = find_tool("ncu");
  if (!ncu) {
    throw DeviceError(
        "Nsight Compute's ncu is missing. Install it, with the CUDA toolkit or as conda-forge's "
        "nsight-compute, and put it on the PATH; or read a capture with --from");
  }
  const ScratchFolder scratch;
  const std::string report = scratch / "samples.ncu-rep";
  std::vector<std::string> words{*ncu};
  const auto pass = [&](const char* flag, const std::string& value) {
    words.insert(words.end(), {flag, value});
  };
  pass("--clock-control", "none");
  pass("--config-file", "off");
  pass("--section", "SourceCounters");
  pass("--target-processes", "all");
  pass("--profile-from-start", target.marks_its_range ? "off" : "on");
  pass("--log-file", scratch / "log");
  pass("--export", report);
  pass("--kernel-name-base", "demangled");
  if (!target.marks_its_range)
    pass("--kernel-id", "::regex:.*" + as_pattern(target.kernel.value_or("")) + ".*:1");
  words.insert(words.end(), target.command.begin(), target.command.end());
  int status = run_program(words, std::nullopt);
  if (status != 0 || !exists(scratch / "samples.ncu-rep"))
    throw DeviceError(explain(scratch.read("log"), status));

  status = run_program({*ncu, "--config-file", "off", "--import", report, "--page", "source",
                        "--print-source", "sass", "--csv"},
                       scratch / "samples.csv");
  std::string csv = scratch.read("samples.csv");
  if (status != 0) throw DeviceError(explain(csv, status));
  return csv;
}

void in_profiled_range(const std::function<void()>& launches) {
  wait_for_device("waiting for the GPU");
  check_cuda(cudaProfilerStart(), "starting the profiler");
  launches();
  wait_for_device("waiting for the GPU");
  check_cuda(cudaProfilerStop(), "stopping the profiler");
}

}  // namespace perclock::internal
