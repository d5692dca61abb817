#include <iostream>
#include <perclock/perclock.hpp>

int main() try {
  int calls = 0;
  perclock::Options options;
  options.device = "host";
  options.calls = 8;
  const perclock::Result result = perclock::compare(
      {{"built in", "spin"}, {"mine", [&](perclock::Stream /*stream*/) { ++calls; }}}, options);
  std::cout << result;
  return result.measurement("mine").blocks == 4 && calls >= 8 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
