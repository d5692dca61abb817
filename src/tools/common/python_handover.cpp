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
who_needs = sys.argv.pop(1)
sys.path.sort(key=lambda each: each == "")  # or a copy.py in this folder would hide Python's
try:
    from perclock.__main__ import main
except ModuleNotFoundError:
    print(f"error: {who_needs} perclock's Python package, which {sys.executable} lacks; "
          "run pip install . in perclock's source", file=sys.stderr)
    sys.exit(3)
except (ImportError, MemoryError) as error:
    cause = str(error) or "too little memory on the host"
    print(f"error: cannot load perclock's Python package: {cause}", file=sys.stderr)
    sys.exit(3)
sys.exit(main())
)";

}  // namespace

void hand_over_to_python(const std::vector<std::string>& command, const std::string& who_needs) {
  std::vector<std::string> words{"python3", "-c", program, who_needs};
  words.insert(words.end(), command.begin() + 1, command.end());
  const std::vector<char*> arguments = argv_of(words);
  execvp(arguments.front(), arguments.data());
  throw DeviceError(who_needs + " python3: " + std::generic_category().message(errno));
}

void prepare_for_scripts(Request& request) {
  if (!request.load_script) hand_over_to_python(request.command, "py workloads need");
  // Where a framework launches until it is told otherwise.
  if (kind_of(request.device) == DeviceKind::cuda) request.stream = Stream{};
}

}  // namespace perclock::internal
