#pragma once

#include <string>

#include "perclock/plugin.h"

namespace perclock::internal {

/// The plug-in that a shared library defines. Libraries share no symbol with each other, whatever
/// their names, and one that was rebuilt is loaded anew. None is ever unloaded, because CUDA keeps
/// pointers into it. Throws InputError.
const PerclockPlugin& load_plugin(const std::string& path);

}  // namespace perclock::internal
