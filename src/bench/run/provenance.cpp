#include "bench/run/provenance.hpp"

#include <sys/utsname.h>

#include <array>
#include <ctime>
#include <utility>

#include "base/format.hpp"
#include "bench/run/launcher.hpp"
#include "build_info.hpp"

namespace perclock::internal {
namespace {

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
  return text.data();
}

}  // namespace

std::string version() { return PERCLOCK_VERSION; }

Environment describe_environment(const Device& device, std::vector<std::string> command) {
  utsname system{};
  uname(&system);
  Environment environment{.device = device.info(),
                          .software = device.software(),
                          .revision = std::string(PERCLOCK_REVISION),
                          .command = std::move(command),
                          .started = utc_now(),
                          .hostname = system.nodename,
                          .rank = this_rank()};
  if (environment.revision->empty()) {
    environment.revision = Unknown{"perclock was not built from a git checkout"};
  }
  environment.software["perclock"] = version();
  environment.software["compiler"] = PERCLOCK_COMPILER;
  environment.software["os"] = formatted("{} {}", system.sysname, system.release);
  return environment;
}

}  // namespace perclock::internal
