#pragma once

#include <cstddef>
#include <functional>

namespace mcscope {

// Calls `work` for 0 to count - 1 on the cores that are free. If some throw, the lowest index's exception is
// passed on.
void in_parallel(size_t count, const std::function<void(size_t)>& work);

size_t usable_cores();

}  // namespace mcscope
