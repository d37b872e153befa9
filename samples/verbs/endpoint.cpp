#include "samples/verbs/endpoint.hpp"

#include <algorithm>
#include <thread>

namespace mcscope::sample {
namespace {

constexpr unsigned kSendDepth = 64;
constexpr uint32_t kMulticastQpn = 0xffffff;
constexpr uint64_t kSendId = ~uint64_t{0};
constexpr int kBurst = 32;
constexpr uint32_t kSoftRoceVendor = 0xffffff;

}  // namespace

Endpoint::Endpoint(const Port& port, const Options& options)
    : port_(port),
      options_(options),
      buffers_(options.listen ? options.buffers : 0),
      memory_(size_t{buffers_} * options.buffer_size + size_t{kSendDepth} * options.size + 1, 0x5a),
      region_(
          made(ibv_reg_mr(port.domain(), memory_.data(), memory_.size(), unsigned{IBV_ACCESS_LOCAL_WRITE}),
               "ibv_reg_mr")) {
  create_queues();
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  for (unsigned slot = 0; slot < buffers_; ++slot) post_receive(slot);
  if (!options.not_ready) {
    move_to(IBV_QPS_RTR, 0);
    move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  }
  if (options.role == Role::sender) {
    for (const Group& group : port.groups()) {
      ibv_ah_attr route{.grh = {.dgid = group.mgid,
                                .sgid_index = port.gid_index(),
                                .hop_limit = 64,
                                .traffic_class = static_cast<uint8_t>(options.traffic_class)},
                        .dlid = group.mlid,
                        .sl = static_cast<uint8_t>(options.sl),
                        .is_global = 1,
                        .port_num = port.number()};
      routes_.emplace_back(made(ibv_create_ah(port.domain(), &route), "ibv_create_ah"));
    }
  }
  if (options.listen && !options.no_attach) attach();
}

Endpoint::~Endpoint() {
  for (const Group& group : attached_) ibv_detach_mcast(qp_.get(), &group.mgid, group.mlid);
}

void Endpoint::create_queues() {
  const ibv_qp_cap capacity{
      .max_send_wr = kSendDepth, .max_recv_wr = std::max(buffers_, 1U), .max_send_sge = 1, .max_recv_sge = 1};
  const uint32_t entries = kSendDepth + buffers_;
  if (!options_.extended) {
    cq_.reset(made(ibv_create_cq(port_.context(), static_cast<int>(entries), nullptr, nullptr, 0),
                   "ibv_create_cq"));
    ibv_qp_init_attr wanted{
        .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = capacity, .qp_type = IBV_QPT_UD};
    qp_.reset(made(ibv_create_qp(port_.domain(), &wanted), "ibv_create_qp"));
    return;
  }
  ibv_cq_init_attr_ex queue{.cqe = entries, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN};
  extended_cq_ = made(ibv_create_cq_ex(port_.context(), &queue), "ibv_create_cq_ex");
  cq_.reset(ibv_cq_ex_to_cq(extended_cq_));
  // Soft-RoCE's provider corrupts its CQ when ibv_end_poll follows an ibv_next_poll that found nothing.
  ibv_device_attr device{};
  check(ibv_query_device(port_.context(), &device), "ibv_query_device");
  extended_burst_ = device.vendor_id == kSoftRoceVendor ? 1 : kBurst;
  ibv_qp_init_attr_ex wanted{.send_cq = cq_.get(),
                             .recv_cq = cq_.get(),
                             .cap = capacity,
                             .qp_type = IBV_QPT_UD,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = port_.domain(),
                             .send_ops_flags = IBV_QP_EX_WITH_SEND};
  qp_.reset(made(ibv_create_qp_ex(port_.context(), &wanted), "ibv_create_qp_ex"));
}

void Endpoint::move_to(ibv_qp_state state, int mask) {
  ibv_qp_attr attributes{.qp_state = state,
                         .qkey = options_.qkey,
                         .sq_psn = options_.first_psn,
                         .pkey_index = options_.pkey_index,
                         .port_num = port_.number()};
  check(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void Endpoint::attach() {
  for (const Group& group : port_.groups()) {
    if (const int error = ibv_attach_mcast(qp_.get(), &group.mgid, group.mlid)) {
      ++counts_.attach_failed;
      counts_.attach_errno = error;
    } else {
      ++counts_.attached;
      attached_.push_back(group);
    }
  }
}

void Endpoint::post_receive(uint64_t slot) {
  ibv_sge piece{.addr = reinterpret_cast<uintptr_t>(&memory_[slot * options_.buffer_size]),
                .length = options_.buffer_size,
                .lkey = region_->lkey};
  ibv_recv_wr request{.wr_id = slot, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp_.get(), &request, &refused), "ibv_post_recv");
}

void Endpoint::send(uint64_t sequence) {
  for (const auto& route : routes_) {
    while (in_flight_ == kSendDepth) {
      if (!poll()) std::this_thread::yield();
    }
    uint8_t* payload =
        &memory_[size_t{buffers_} * options_.buffer_size + posted_ % kSendDepth * options_.size];
    if (!options_.identical) {
      std::array<uint8_t, 12> header{};
      put_be64(header.data(), sequence);
      put_be32(&header[8], qpn());
      std::copy_n(header.begin(), std::min<size_t>(header.size(), options_.size), payload);
    }
    post_send(route.get(), payload);
    ++posted_;
    ++in_flight_;
  }
}

void Endpoint::post_send(ibv_ah* route, uint8_t* payload) {
  ibv_sge piece{.addr = reinterpret_cast<uintptr_t>(payload), .length = options_.size, .lkey = region_->lkey};
  if (options_.extended) {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(qp_.get());
    ibv_wr_start(qp);
    qp->wr_id = kSendId;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_ud_addr(qp, route, kMulticastQpn, options_.qkey);
    ibv_wr_set_sge(qp, piece.lkey, piece.addr, piece.length);
    check(ibv_wr_complete(qp), "ibv_wr_complete");
    return;
  }
  ibv_send_wr request{.wr_id = kSendId,
                      .sg_list = &piece,
                      .num_sge = 1,
                      .opcode = IBV_WR_SEND,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.ud = {.ah = route, .remote_qpn = kMulticastQpn, .remote_qkey = options_.qkey};
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp_.get(), &request, &refused), "ibv_post_send");
}

bool Endpoint::poll() {
  std::array<ibv_wc, kBurst> completions{};
  int count = 0;
  if (extended_cq_ == nullptr) {
    count = ibv_poll_cq(cq_.get(), kBurst, completions.data());
    if (count < 0) throw Error("ibv_poll_cq failed");
  } else if (ibv_poll_cq_attr how{}; ibv_start_poll(extended_cq_, &how) == 0) {
    do {
      completions[count++] = {.wr_id = extended_cq_->wr_id, .status = extended_cq_->status};
    } while (count < extended_burst_ && ibv_next_poll(extended_cq_) == 0);
    ibv_end_poll(extended_cq_);
  }
  for (const ibv_wc& completion : std::span(completions).first(count))
    complete(completion.wr_id, completion.status);
  return count > 0;
}

void Endpoint::complete(uint64_t id, ibv_wc_status status) {
  if (id == kSendId) --in_flight_;
  if (status != IBV_WC_SUCCESS) {
    if (status != IBV_WC_WR_FLUSH_ERR) ++counts_.errors;
  } else if (id == kSendId) {
    ++counts_.sent;
  } else {
    ++counts_.received;
    if (!options_.no_repost) post_receive(id);
  }
}

}  // namespace mcscope::sample
