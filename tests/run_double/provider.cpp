#include "tests/run_double/provider.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <set>

#include "wire/gid.hpp"

namespace mcscope::loopback {
namespace {

constexpr size_t kGrh = 40, kUdpPortOffset = 36, kIpDestinationOffset = 30;
const Gid kGid = Gid::from_halves(0xfe80'0000'0000'0000, 0x0002'c903'00a1'0011);

struct Posted {
  uint64_t id;
  size_t count;
  std::array<ibv_sge, 2> parts;
};
struct Srq : ibv_srq {
  std::deque<Posted> posted;
};
struct Qp : ibv_qp {
  Srq own;
  uint32_t qkey = 0;
  uint16_t pkey = 0;
  uint32_t to_lose = 0;
  std::set<Gid> groups;
  std::function<void()> wait_when_full;

  std::deque<Posted>& posted() { return srq != nullptr ? static_cast<Srq*>(srq)->posted : own.posted; }
};
struct Cq : ibv_cq_ex {
  std::deque<ibv_wc> done;
  ibv_wc current{};
  Qp* flooded = nullptr;
  uint32_t flood_length = 0;
};
struct Address : ibv_ah {
  ibv_ah_attr route;
};
struct Rule : ibv_flow {
  Qp* qp;
  uint32_t destination;
  uint16_t port;  // 0 for any
};

std::mutex mutex;
std::vector<Qp*> qps;
std::vector<Rule*> rules;
std::span<uint8_t> unreachable;

Cq& cq_of(void* handle) { return *static_cast<Cq*>(static_cast<ibv_cq_ex*>(handle)); }

void deliver(Qp& qp, Bytes bytes, ibv_wc completion) {
  if (qp.state != IBV_QPS_RTS || qp.posted().empty()) return;
  if (qp.to_lose > 0) {
    --qp.to_lose;
    return;
  }
  const Posted buffer = qp.posted().front();
  qp.posted().pop_front();
  completion.wr_id = buffer.id;
  completion.opcode = IBV_WC_RECV;
  completion.byte_len = static_cast<uint32_t>(bytes.size());
  completion.qp_num = qp.qp_num;
  for (const ibv_sge& part : std::span(buffer.parts).first(buffer.count)) {
    auto* start = reinterpret_cast<uint8_t*>(part.addr);
    const size_t size = std::min<size_t>(part.length, bytes.size());
    if (start < unreachable.data() || start >= unreachable.data() + unreachable.size())
      std::copy_n(bytes.begin(), size, start);
    bytes = bytes.subspan(size);
  }
  if (!bytes.empty()) completion.status = IBV_WC_LOC_LEN_ERR, qp.state = IBV_QPS_ERR;
  cq_of(qp.recv_cq).done.push_back(completion);
}

void steer(const Buffer& frame) {
  for (const Rule* rule : rules) {
    const bool port_matches = rule->port == 0 || rule->port == load<uint16_t>(&frame[kUdpPortOffset]);
    if (port_matches && rule->destination == load<uint32_t>(&frame[kIpDestinationOffset]))
      deliver(*rule->qp, frame, {});
  }
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const std::lock_guard guard(mutex);
  const bool raw = handle->qp_type == IBV_QPT_RAW_PACKET;
  Buffer packet(raw ? 0 : kGrh);
  for (const ibv_sge& part : std::span(request->sg_list, request->num_sge))
    append(packet, {reinterpret_cast<uint8_t*>(part.addr), part.length});
  if (raw) return steer(packet), 0;
  const ibv_ah_attr& route = static_cast<Address*>(request->wr.ud.ah)->route;
  packet[0] = 0x60;
  store(&packet[8], kGid);
  store(&packet[24], route.grh.dgid);
  for (Qp* qp : qps) {
    if (qp->groups.contains(Gid::from_bytes(route.grh.dgid.raw)) && qp->qkey == request->wr.ud.remote_qkey &&
        qp->pkey == static_cast<Qp*>(handle)->pkey)
      deliver(*qp, packet, {.src_qp = handle->qp_num, .wc_flags = IBV_WC_GRH, .sl = route.sl});
  }
  return 0;
}

int post(std::deque<Posted>& queue, const ibv_recv_wr* request) {
  const std::lock_guard guard(mutex);
  for (; request != nullptr; request = request->next) {
    Posted& posted = queue.emplace_back(Posted{request->wr_id, static_cast<size_t>(request->num_sge)});
    std::copy_n(request->sg_list, posted.count, posted.parts.begin());
  }
  return 0;
}

int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  const std::lock_guard guard(mutex);
  Cq& cq = cq_of(handle);
  int count = 0;
  for (; count < most && !cq.done.empty(); cq.done.pop_front()) completions[count++] = cq.done.front();
  for (; count < most && cq.flooded != nullptr && !cq.flooded->posted().empty();
       cq.flooded->posted().pop_front()) {
    completions[count++] = {.wr_id = cq.flooded->posted().front().id,
                            .opcode = IBV_WC_RECV,
                            .byte_len = cq.flood_length,
                            .qp_num = cq.flooded->qp_num,
                            .src_qp = 1,
                            .wc_flags = IBV_WC_GRH};
  }
  return count;
}

int next_poll(ibv_cq_ex* handle) {
  Cq& cq = cq_of(handle);
  if (poll_cq(ibv_cq_ex_to_cq(handle), 1, &cq.current) == 0) return ENOENT;
  cq.wr_id = cq.current.wr_id;
  cq.status = cq.current.status;
  return 0;
}

// As mlx5 does, it offers only the fields that were asked for.
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* asked) {
  auto* cq = new Cq{{.context = context}};
  cq->start_poll = [](ibv_cq_ex* own, ibv_poll_cq_attr*) { return next_poll(own); };
  cq->next_poll = next_poll;
  cq->end_poll = [](ibv_cq_ex*) {};
  cq->read_opcode = [](ibv_cq_ex* own) { return cq_of(own).current.opcode; };
  cq->read_wc_flags = [](ibv_cq_ex* own) { return cq_of(own).current.wc_flags; };
  if ((asked->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) != 0)
    cq->read_byte_len = [](ibv_cq_ex* own) { return cq_of(own).current.byte_len; };
  if ((asked->wc_flags & IBV_WC_EX_WITH_QP_NUM) != 0)
    cq->read_qp_num = [](ibv_cq_ex* own) { return cq_of(own).current.qp_num; };
  if ((asked->wc_flags & IBV_WC_EX_WITH_SRC_QP) != 0)
    cq->read_src_qp = [](ibv_cq_ex* own) { return cq_of(own).current.src_qp; };
  return cq;
}

// It takes an IPv4 specification and then a UDP one.
ibv_flow* create_flow(ibv_qp* qp, ibv_flow_attr* asked) {
  const auto* ip = reinterpret_cast<const ibv_flow_spec_ipv4*>(asked + 1);
  const auto* udp = reinterpret_cast<const ibv_flow_spec_tcp_udp*>(ip + 1);
  return rules.emplace_back(
      new Rule{{.context = qp->context}, static_cast<Qp*>(qp), ip->val.dst_ip, udp->val.dst_port});
}

}  // namespace

uint8_t* device_memory(size_t size) {
  unreachable = {static_cast<uint8_t*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                 size};
  return unreachable.data();
}

void flood(ibv_qp* qp, uint32_t length) {
  cq_of(qp->recv_cq).flooded = static_cast<Qp*>(qp);
  cq_of(qp->recv_cq).flood_length = length;
}

void lose(ibv_qp* qp, uint32_t count) { static_cast<Qp*>(qp)->to_lose = count; }

void refuse_posts(ibv_qp* qp, std::function<void()> wait) {
  static_cast<Qp*>(qp)->wait_when_full = std::move(wait);
}

extern "C" {

ibv_context* ibv_open_device(ibv_device* device) {
  auto* extended = new verbs_context{
      .create_cq_ex = create_cq_ex, .ibv_create_flow = create_flow, .sz = sizeof(verbs_context)};
  extended->ibv_destroy_flow = [](ibv_flow* rule) { return std::erase(rules, rule) == 1 ? 0 : EINVAL; };
  ibv_context& context = extended->context;
  context.device = device;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.ops.poll_cq = poll_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused) {
    if (const auto& wait = static_cast<Qp*>(qp)->wait_when_full) return wait(), *refused = request, ENOMEM;
    return post(static_cast<Qp*>(qp)->posted(), request);
  };
  context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr**) {
    return post(static_cast<Srq*>(srq)->posted, request);
  };
  return &context;
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* device) {
  *device = {.max_mcast_grp = kMostGroups, .max_mcast_qp_attach = 56};
  return 0;
}

int(ibv_query_port)(ibv_context* /*context*/, uint8_t port, _compat_ibv_port_attr* attributes) {
  *reinterpret_cast<ibv_port_attr*>(attributes) = {
      .active_mtu = IBV_MTU_2048,
      .link_layer =
          static_cast<uint8_t>(port == kEthernetPort ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND)};
  return 0;
}

int ibv_query_gid(ibv_context* /*context*/, uint8_t /*port*/, int /*index*/, ibv_gid* gid) {
  return store(gid->raw, kGid), 0;
}

int ibv_query_pkey(ibv_context* /*context*/, uint8_t /*port*/, int index, __be16* pkey) {
  return *pkey = htobe16(kPkeys.at(index)), 0;
}

int _ibv_query_gid_ex(ibv_context* /*context*/, uint32_t /*port*/, uint32_t /*index*/, ibv_gid_entry* entry,
                      uint32_t /*flags*/, size_t /*size*/) {
  return store(entry->gid.raw, kGid), 0;
}

int ibv_dereg_mr(ibv_mr* /*region*/) { return 0; }

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* start, size_t length, int /*access*/) {
  static uint32_t keys = 0;
  const std::lock_guard guard(mutex);
  return new ibv_mr{.context = pd->context, .pd = pd, .addr = start, .length = length, .lkey = ++keys};
}

ibv_mr* register_with_attributes(ibv_pd* pd, RegionAttributes* asked) {
  static uint32_t keys = 1 << 20;
  void* start = (asked->comp_mask & 2) != 0 ? asked->addr : reinterpret_cast<void*>(asked->fd_offset);
  return new ibv_mr{.context = pd->context, .pd = pd, .addr = start, .length = asked->length, .lkey = ++keys};
}

ibv_cq* ibv_create_cq(ibv_context* context, int /*depth*/, void* /*own*/, ibv_comp_channel* /*channel*/,
                      int /*vector*/) {
  return ibv_cq_ex_to_cq(new Cq{{.context = context}});
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* /*asked*/) {
  return new Srq{{.context = pd->context}};
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* asked) {
  static uint32_t numbers = 0x47;
  const std::lock_guard guard(mutex);
  return qps.emplace_back(new Qp{{.context = pd->context,
                                  .pd = pd,
                                  .send_cq = asked->send_cq,
                                  .recv_cq = asked->recv_cq,
                                  .srq = asked->srq,
                                  .qp_num = ++numbers,
                                  .qp_type = asked->qp_type}});
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  Qp& qp = *static_cast<Qp*>(handle);
  qp.state = attributes->qp_state;
  if ((mask & IBV_QP_QKEY) != 0) qp.qkey = attributes->qkey;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) qp.pkey = kPkeys.at(attributes->pkey_index);
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const std::lock_guard guard(mutex);
  std::erase(qps, qp);
  delete static_cast<Qp*>(qp);
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* route) {
  return new Address{{.context = pd->context}, *route};
}

int ibv_attach_mcast(ibv_qp* handle, const ibv_gid* group, uint16_t /*mlid*/) {
  const std::lock_guard guard(mutex);
  std::set<Gid> all{Gid::from_bytes(group->raw)};
  for (const Qp* qp : qps) all.insert(qp->groups.begin(), qp->groups.end());
  if (all.size() > kMostGroups) return ENOMEM;
  static_cast<Qp*>(handle)->groups.insert(Gid::from_bytes(group->raw));
  return 0;
}

int mlx5dv_init_obj(mlx5dv_obj* /*objects*/, uint64_t /*kinds*/) { return 0; }
}

}  // namespace mcscope::loopback
