#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "base/units.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

inline constexpr std::size_t workspace_alignment = 256;

struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Lays out the parts of a workspace.
struct Room {
  std::size_t bytes = 0;

  /// Where the part starts.
  std::size_t take(std::size_t more) {
    return std::exchange(bytes, bytes + round_up(more, workspace_alignment));
  }
};

/// The caller's, or else one that lives for a call's work on the stream. If the caller's is too
/// small, the error says that `user` needs more.
std::shared_ptr<std::byte> workspace_for(const Room& room, const Workspace& given,
                                         std::string_view user, Stream stream);

}  // namespace perclock::internal
