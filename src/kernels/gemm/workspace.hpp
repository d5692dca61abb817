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

/// Assigns aligned offsets to the buffers in a workspace.
struct WorkspaceLayout {
  std::size_t bytes = 0;

  /// Returns the new buffer's offset.
  std::size_t reserve(std::size_t more) {
    return std::exchange(bytes, bytes + round_up(more, workspace_alignment));
  }
};

/// Returns the caller's workspace, or else a stream-ordered allocation. If the caller's is too
/// small, the error says that `user` needs more.
std::shared_ptr<std::byte> workspace_for(const WorkspaceLayout& buffers, const Workspace& given,
                                         std::string_view user, Stream stream);

}  // namespace perclock::internal
