#include "tools/common/python_handover.hpp"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/process.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

constexpr const char* program = R"(
import sys
try:
    from perclock.__main__ import main
except ModuleNotFoundError:
    print(f"error: py workloads need perclock's Python package, which {sys.executable} lacks; "
          "run pip install . in perclock's source", file=sys.stderr)
    sys.exit(3)
except (ImportError, MemoryError) as error:
    cause = str(error) or "too little memory on the host"
    print(f"error: cannot load perclock's Python package: {cause}", file=sys.stderr)
    sys.exit(3)
sys.exit(main())
)";

[[noreturn]] void hand_over_to_python(const std::vector<std::string>& command) {
  std::vector<std::string> words{"python3", "-c", program};
  words.insert(words.end(), command.begin() + 1, command.end());
  const std::vector<char*> arguments = argv_of(words);
  execvp(arguments.front(), arguments.data());
  throw DeviceError("py workloads need python3: " + std::generic_category().message(errno));
}

}  // namespace

void prepare_for_scripts(Request& request) {
  if (!request.load_script) hand_over_to_python(request.command);
  // Where a framework launches until it is told otherwise.
  if (kind_of(request.device) == DeviceKind::cuda) request.stream = Stream{};
}

}  // namespace perclock::internal
