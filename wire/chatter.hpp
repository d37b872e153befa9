#pragma once

#include "wire/gid.hpp"

namespace mcscope::wire {

// Link-local and discovery groups: every host speaks in them, and nobody counts on each message.
bool is_chatter(const Gid& group);

}  // namespace mcscope::wire
