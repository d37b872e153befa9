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

// ibv_mr_init_attr, which rdma-core has had since version 59.
struct RegionAttributes {
  size_t length;
  int access;
  uint64_t comp_mask;  // 1 iova, 2 addr, 4 fd, 8 fd_offset
  uint64_t iova;
  void* addr;
  int fd;
  uint64_t fd_offset;
};
extern "C" ibv_mr* register_with_attributes(ibv_pd* pd, RegionAttributes* asked) __asm__("ibv_reg_mr_ex");

// Memory that the adapter reaches and the CPU does not.
uint8_t* device_memory(size_t size);
// From now on every buffer of the QP completes at once with this length, and with what it already holds.
void flood(ibv_qp* qp, uint32_t length);
// The next `count` messages for the QP vanish, as in a fabric.
void lose(ibv_qp* qp, uint32_t count);
// From now on the QP is full: a post waits for `wait`, as mlx5's waits for the CQ's lock, and then fails.
void refuse_posts(ibv_qp* qp, std::function<void()> wait);

}  // namespace mcscope::loopback
