#pragma once

// Ends the program with a message and an exit code where memory or a file's size runs out.

#include <exception>
#include <new>

namespace perclock::internal {

/// While one lives, a write past the limit on a file's size fails like any other, and raises no
/// signal. A lack of memory where nothing can catch it, as in a destructor or a thread, is reported
/// and exits with 3, where it would abort.
class ResourceLimitGuard {
 public:
  ResourceLimitGuard();
  ResourceLimitGuard(const ResourceLimitGuard&) = delete;
  ResourceLimitGuard& operator=(const ResourceLimitGuard&) = delete;
  ~ResourceLimitGuard();

 private:
  std::new_handler earlier_new_handler_;
};

/// Null unless that is the failure's cause. It allocates nothing.
const char* lack_of_memory_in(const std::exception_ptr& failure);

/// Prints "error: ..." on standard error, without allocating.
void report_error(const char* message);

/// From now on the bare message goes to this descriptor instead, for another process to print.
void send_errors_to(int descriptor);

}  // namespace perclock::internal
