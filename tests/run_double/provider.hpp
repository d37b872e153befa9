// A libibverbs for what Soft-RoCE lacks: an InfiniBand port with partitions, raw-packet QPs with flow rules,
// a GPU's memory and mlx5's direct access. What is sent loops back to the process's own QPs.
#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <functional>

namespace mcscope::loopback {

constexpr uint8_t kInfinibandPort = 1, kEthernetPort = 2;
constexpr std::array<uint16_t, 2> kPkeys{0xffff, 0x8001};
constexpr int kMostGroups = 5;

// Memory that the adapter reaches and the CPU does not.
uint8_t* device_memory(size_t size);
// From now on every buffer of the QP completes at once with this length, and with what it already holds.
void flood(ibv_qp* qp, uint32_t length);
// The next `count` messages for the QP vanish, as in a fabric.
void lose(ibv_qp* qp, uint32_t count);
// From now on the QP is full: a post waits for `wait`, as mlx5's waits for the CQ's lock, and then fails.
void refuse_posts(ibv_qp* qp, std::function<void()> wait);

}  // namespace mcscope::loopback
