#include "cli/command_line.hpp"

int main(int argc, char** argv) {
  return perclock::internal::run_command_line({argv, argv + argc});
}
