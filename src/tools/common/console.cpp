#include "tools/common/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string>
#include <string_view>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "tools/common/command.hpp"

namespace perclock::internal {
namespace {

constexpr const char* erase_line = "\r\x1b[K";

std::atomic<long long> first_signal_ms{0};
static_assert(decltype(first_signal_ms)::is_always_lock_free, "it is used in a signal handler");

std::atomic<bool> stderr_is_terminal{false};

// One Ctrl-C can arrive twice, from the terminal and from a wrapper such as timeout(1).
void on_stop_signal(int /*signal*/) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const long long now_ms = 1 + now.tv_sec * 1000LL + now.tv_nsec / 1'000'000;
  long long first_ms = 0;
  if (first_signal_ms.compare_exchange_strong(first_ms, now_ms)) {
    constexpr std::string_view message = "\r\x1b[Kstopping; press Ctrl-C again to quit at once\n";
    if (stderr_is_terminal) std::ignore = write(STDERR_FILENO, message.data(), message.size());
  } else if (now_ms - first_ms > 1000) {
    _exit(static_cast<int>(ExitCode::interrupted));
  }
}

std::string activity(const Recording& so_far) {
  if (so_far.windows.empty() || so_far.windows.back().phase == Phase::pilot) return "preparing";
  const Window& last = so_far.windows.back();
  if (last.phase == Phase::primed) return "preparing";
  if (last.phase == Phase::rested || last.phase == Phase::heated ||
      last.case_index == heater_index) {
    return "clock sensitivity";
  }
  std::string text = formatted("{}, block {}", name_of(last.regime), last.block + 1);
  if (last.regime == Regime::interleaved || !last.timing.cycles) return text;
  return formatted("{}, {}: {}", text,
                   format_mhz(last.timing.cycles.value_or(0) / last.timing.elapsed_s),
                   printable(so_far.cases[last.case_index].name));
}

}  // namespace

std::optional<std::size_t> terminal_width(std::FILE* stream) {
  if (isatty(fileno(stream)) == 0) return std::nullopt;
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

ProgressLine::~ProgressLine() {
  if (drawn_) std::fputs(erase_line, stderr);
}

void ProgressLine::update(const Recording& so_far, const std::function<std::string()>& place) {
  const std::optional<double>& budget_s = so_far.settings.budget_s;
  draw([&] {
    return formatted("{}] {}{}", budget_s && !place ? formatted(" of {:g}", *budget_s) : "",
                     place ? place() : "", activity(so_far));
  });
}

void ProgressLine::update(const std::string& step) {
  draw([&] { return "] " + step; });
}

void ProgressLine::draw(const std::function<std::string()>& after_the_time) {
  const double now_s = stopwatch_.seconds();
  if (now_s < next_draw_s_) return;
  next_draw_s_ = now_s + 0.2;
  const std::optional<std::size_t> width = terminal_width(stderr);
  if (!width) return;

  const std::string line = formatted("[{:.0f} s{}", now_s, after_the_time());
  // A line that wraps cannot be erased.
  std::fputs(formatted("{}{:.{}}", erase_line, line, *width - 1).c_str(), stderr);
  drawn_ = true;
}

void catch_stop_signals() {
  stderr_is_terminal = isatty(STDERR_FILENO) != 0;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const auto previous = std::signal(signal, on_stop_signal);
    if (signal == SIGHUP && previous == SIG_IGN) std::signal(signal, SIG_IGN);  // under nohup
  }
}

bool stop_signal_caught() { return first_signal_ms != 0; }

}  // namespace perclock::internal
