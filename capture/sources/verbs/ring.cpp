#include "capture/sources/verbs/ring.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>

namespace mcscope::capture::verbs {
namespace {

// Only a preference: remote memory is better than none.
void prefer_node(void* bytes, size_t size, int node) {
  std::array<unsigned long, 16> nodes{};
  constexpr size_t kWordBits = 8 * sizeof(unsigned long);
  if (static_cast<size_t>(node) >= nodes.size() * kWordBits) return;
  nodes[node / kWordBits] = 1UL << node % kWordBits;
  syscall(SYS_mbind, bytes, size, MPOL_PREFERRED, nodes.data(), nodes.size() * kWordBits, 0);
}

uint8_t* map_near(const Port& port, size_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) throw os_error("cannot allocate the receive ring");
  madvise(bytes, size, MADV_HUGEPAGE);
  madvise(bytes, size, MADV_DONTFORK);
  if (const std::optional<int> node = port.numa_node()) prefer_node(bytes, size, *node);
  return static_cast<uint8_t*>(bytes);
}

// An odd number of cache lines, so that the packets' headers spread over all the cache's sets.
uint32_t slot_size_of(const RingShape& shape) {
  return ((shape.longest + 2 * shape.margin + 63) / 64 | 1) * 64;
}

std::optional<mlx5dv_striding_rq_caps> striding_caps(const Port& port) {
  mlx5dv_context offers{.comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ};
  if (!port.ethernet() || !mlx5dv_is_supported(port.context->device) ||
      mlx5dv_query_device(port.context.get(), &offers) != 0 ||
      (offers.comp_mask & MLX5DV_CONTEXT_MASK_STRIDING_RQ) == 0 ||
      (offers.striding_rq_caps.supported_qpts & 1U << IBV_QPT_RAW_PACKET) == 0) {
    return std::nullopt;
  }
  return offers.striding_rq_caps;
}

// A work queue is reached only through an RSS QP. This one hashes nothing, onto one queue.
QueuePair qp_over(ibv_rwq_ind_table* table, ibv_pd* domain) {
  std::array<uint8_t, 40> key{};
  ibv_qp_init_attr_ex wanted{};
  wanted.qp_type = IBV_QPT_RAW_PACKET;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
  wanted.pd = domain;
  wanted.rwq_ind_tbl = table;
  wanted.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, key.size(), key.data(), 0};
  return QueuePair(made(ibv_create_qp_ex(domain->context, &wanted), "create a raw-packet QP"));
}

}  // namespace

PinnedMemory::PinnedMemory(const Port& port, ibv_pd* domain, size_t size)
    : bytes_(map_near(port, size), Unmap{size}),
      region_(
          made((ibv_reg_mr)(domain, bytes_.get(), size, IBV_ACCESS_LOCAL_WRITE), "pin the receive ring")) {}

void PinnedMemory::Unmap::operator()(uint8_t* bytes) const { munmap(bytes, size); }

QueuePair receiving_qp(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape, uint32_t depth) {
  const bool datagram = shape.type == IBV_QPT_UD;
  ibv_qp_init_attr wanted{
      .send_cq = cq,
      .recv_cq = cq,
      .cap = {.max_send_wr = 1, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = shape.type};
  QueuePair qp(made(ibv_create_qp(domain, &wanted), datagram ? "create a UD QP" : "create a raw-packet QP"));
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_INIT;
  change.qkey = shape.qkey;
  change.pkey_index = shape.pkey_index;
  change.port_num = port.number;
  check(ibv_modify_qp(qp.get(), &change,
                      IBV_QP_STATE | IBV_QP_PORT | (datagram ? IBV_QP_QKEY | IBV_QP_PKEY_INDEX : 0)),
        "bind a QP to the port");
  change.qp_state = IBV_QPS_RTR;
  check(ibv_modify_qp(qp.get(), &change, IBV_QP_STATE), "make a QP ready to receive");
  return qp;
}

// mlx4 keeps a few entries of the queues that it advertises for itself.
uint32_t SlotRing::completions(const Port& port, const RingShape& shape) {
  const ibv_device_attr& limits = port.limits.orig_attr;
  const size_t fitting = std::max<size_t>(shape.bytes / slot_size_of(shape), 8);
  return static_cast<uint32_t>(
      std::min<size_t>(fitting, std::bit_floor<unsigned>(std::min(limits.max_qp_wr, limits.max_cqe))));
}

SlotRing::SlotRing(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape)
    : slots_(completions(port, shape)),
      slot_size_(slot_size_of(shape)),
      margin_(shape.margin),
      memory_(port, domain, size_t{slots_} * slot_size_),
      qp_(receiving_qp(port, domain, cq, shape, slots_)),
      buffers_(slots_),
      requests_(slots_) {
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    const uint8_t* start = memory_.data() + size_t{slot} * slot_size_ + margin_;
    buffers_[slot] = {reinterpret_cast<uintptr_t>(start), slot_size_ - 2 * margin_, memory_.key()};
    requests_[slot] = {slot, &requests_[(slot + 1) % slots_], &buffers_[slot], 1};
  }
  post(0, slots_);
}

void SlotRing::repost() {
  if (taken_ == reposted_) return;
  post(static_cast<uint32_t>(reposted_ % slots_), static_cast<uint32_t>(taken_ - reposted_));
  reposted_ = taken_;
}

void SlotRing::post(uint32_t first, uint32_t count) {
  ibv_recv_wr& last = requests_[(first + count - 1) % slots_];
  ibv_recv_wr* const following = std::exchange(last.next, nullptr);
  ibv_recv_wr* refused = nullptr;
  const int result = ibv_post_recv(qp_.get(), &requests_[first], &refused);
  last.next = following;
  check(result, "post receive buffers");
}

// A stride holds a small RoCE frame, and a buffer many of the largest.
StridingRing::Layout::Layout(const Port& port, const RingShape& shape) {
  const mlx5dv_striding_rq_caps caps = striding_caps(port).value_or(mlx5dv_striding_rq_caps{});
  log_stride =
      std::clamp(8U, caps.min_single_stride_log_num_of_bytes, caps.max_single_stride_log_num_of_bytes);
  log_strides =
      std::clamp(9U, caps.min_single_wqe_log_num_of_strides, caps.max_single_wqe_log_num_of_strides);
  const ibv_device_attr& limits = port.limits.orig_attr;
  const size_t most = std::min(limits.max_cqe >> log_strides, limits.max_qp_wr);
  buffers = std::bit_floor(static_cast<uint32_t>(std::min(shape.bytes / buffer_size(), most)));
  if (buffers < 8) throw Error("the receive ring is too small for striding");
}

bool StridingRing::offered(const Port& port) { return striding_caps(port).has_value(); }

uint32_t StridingRing::completions(const Port& port, const RingShape& shape) {
  return Layout(port, shape).strides();
}

StridingRing::StridingRing(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape)
    : layout_(port, shape), memory_(port, domain, size_t{layout_.buffers} * layout_.buffer_size()) {
  ibv_wq_init_attr wanted{
      .wq_type = IBV_WQT_RQ, .max_wr = layout_.buffers, .max_sge = 1, .pd = domain, .cq = cq};
  mlx5dv_wq_init_attr striding{MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
                               {layout_.log_stride, layout_.log_strides, 0}};
  queue_.reset(made(mlx5dv_create_wq(domain->context, &wanted, &striding), "create a striding queue"));
  // This clears the doorbell record, so it comes before any posting.
  ibv_wq_attr ready{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY};
  check(ibv_modify_wq(queue_.get(), &ready), "make a striding queue ready");

  // ibv_post_wq_recv() knows only the plain descriptor, so these are written directly. They never change.
  mlx5dv_obj object{};
  object.rwq.in = queue_.get();
  object.rwq.out = &direct_;
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), "map a striding queue");
  if (direct_.stride != sizeof(mlx5_mprq_wqe) || direct_.wqe_cnt != layout_.buffers) {
    throw Error("the striding queue has an unknown layout");
  }
  for (uint32_t i = 0; i < layout_.buffers; ++i) {
    const auto address = reinterpret_cast<uintptr_t>(memory_.data() + size_t{i} * layout_.buffer_size());
    static_cast<mlx5_mprq_wqe*>(direct_.buf)[i] = {
        .dseg = {htobe32(layout_.buffer_size()), htobe32(memory_.key()), htobe64(address)}};
  }
  ring_doorbell(layout_.buffers);

  ibv_wq* only = queue_.get();
  ibv_rwq_ind_table_init_attr table{.log_ind_tbl_size = 0, .ind_tbl = &only};
  table_.reset(made(ibv_create_rwq_ind_table(domain->context, &table), "create an indirection table"));
  qp_ = qp_over(table_.get(), domain);
}

void StridingRing::repost() {
  const uint64_t posted = (taken_ >> layout_.log_strides) + layout_.buffers;
  if (posted != posted_) ring_doorbell(posted);
}

void StridingRing::ring_doorbell(uint64_t posted) {
  posted_ = posted;
#ifdef __aarch64__
  asm volatile("dmb osh" ::: "memory");  // the adapter is outside the domain that C++ orders
#endif
  std::atomic_ref(*direct_.dbrec).store(htobe32(posted & 0xffff), std::memory_order_release);
}

}  // namespace mcscope::capture::verbs
