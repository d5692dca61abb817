#include "tools/common/resource_limits.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <tuple>

#include "bench/run/study_runner.hpp"
#include "tools/common/command.hpp"

namespace perclock::internal {
namespace {

std::atomic<bool> an_allocation_failed{false};
std::atomic<int> error_descriptor{-1};
std::terminate_handler earlier_terminate_handler = nullptr;

[[noreturn]] void on_failed_allocation() {
  an_allocation_failed = true;
  throw std::bad_alloc();
}

// nlohmann's JSON values allocate in their destructors, so this is reached by reading a large file.
// GCC may call it with no current exception.
[[noreturn]] void on_terminate() {
  const std::exception_ptr failure = std::current_exception();
  const char* message = an_allocation_failed ? no_memory_message : nullptr;
  if (failure) message = lack_of_memory_in(failure);
  if (message != nullptr) {
    report_error(message);
    _exit(static_cast<int>(ExitCode::environment_failed));
  }
  earlier_terminate_handler();
  std::abort();
}

}  // namespace

ResourceLimitGuard::ResourceLimitGuard()
    : earlier_new_handler_(std::set_new_handler(on_failed_allocation)) {
  std::signal(SIGXFSZ, SIG_IGN);
  earlier_terminate_handler = std::set_terminate(on_terminate);
  // Under Python, a thread's state for exceptions is allocated at its first use.
  std::ignore = std::current_exception();
}

ResourceLimitGuard::~ResourceLimitGuard() {
  std::set_terminate(earlier_terminate_handler);
  std::set_new_handler(earlier_new_handler_);
}

const char* lack_of_memory_in(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc&) {
    return no_memory_message;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again)
      return "cannot start a thread: too little memory on the host, or too many processes";
    return error.code() == std::errc::not_enough_memory ? no_memory_message : nullptr;
  } catch (...) {
    return nullptr;
  }
}

void report_error(const char* message) {
  if (error_descriptor < 0) {
    std::fprintf(stderr, "error: %s\n", message);
    return;
  }
  // No more than a pipe is sure to hold, since it is read only once this process has ended.
  std::ignore =
      write(error_descriptor, message, std::min<std::size_t>(std::strlen(message), PIPE_BUF));
}

void send_errors_to(int descriptor) { error_descriptor = descriptor; }

}  // namespace perclock::internal
