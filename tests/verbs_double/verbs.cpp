// The double's libibverbs and libmlx5.
#include <sys/eventfd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "tests/support/frames.hpp"
#include "tests/verbs_double/adapter.hpp"

#undef ibv_reg_mr

namespace mcscope::verbs_double {
namespace {

struct Channel : ibv_comp_channel {
  Cq* cq = nullptr;
};

struct Route : ibv_ah {
  Gid group;
};

template <class Object>
Object* create() {
  ++adapter().objects;
  return new Object{};
}

template <class Object>
int destroy(Object* object) {
  --adapter().objects;
  delete object;
  return 0;
}

std::nullptr_t refuse(int code) {
  errno = code;
  return nullptr;
}

const Entry& current(ibv_cq_ex* cq) { return static_cast<Cq*>(cq)->current; }

void fill(const Cq& cq) {
  if (!cq.entries.empty()) return;
  const std::lock_guard lock(adapter().mutex);
  adapter().pump();
}

int next_poll(ibv_cq_ex* base) {
  Cq& cq = *static_cast<Cq*>(base);
  if (cq.entries.empty()) return ENOENT;
  cq.current = cq.entries.pop();
  cq.status = cq.current.status;
  cq.wr_id = cq.current.wr_id;
  return 0;
}

int poll_cq(ibv_cq* base, int most, ibv_wc* completions) {
  Cq& cq = cq_of(base);
  fill(cq);
  int count = 0;
  for (; count < most && !cq.entries.empty(); ++count) {
    const Entry& entry = cq.entries.pop();
    completions[count] = {.wr_id = entry.wr_id,
                          .status = entry.status,
                          .opcode = entry.qpn != 0 ? IBV_WC_RECV : IBV_WC_SEND,
                          .byte_len = entry.byte_len,
                          .qp_num = entry.qpn,
                          .src_qp = entry.source_qpn,
                          .wc_flags = entry.flags,
                          .slid = entry.slid,
                          .sl = entry.sl};
  }
  return count;
}

Cq* make_cq(ibv_context* context, uint32_t depth, ibv_comp_channel* channel) {
  Cq* cq = create<Cq>();
  cq->context = context;
  cq->channel = channel;
  cq->entries.reset(depth);
  if (channel != nullptr) static_cast<Channel*>(channel)->cq = cq;
  return cq;
}

// As in the providers, a field that was not asked for has no reader.
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  const auto asks = [&](uint64_t flags) { return (wanted->wc_flags & flags) != 0; };
  const bool stamped = asks(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
  if (!adapter().settings.mlx5 && (asks(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) ||
                                   (stamped && asks(IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL)))) {
    return refuse(EOPNOTSUPP);
  }
  Cq* cq = make_cq(context, wanted->cqe, wanted->channel);
  cq->start_poll = [](ibv_cq_ex* self, ibv_poll_cq_attr*) {
    return fill(*static_cast<Cq*>(self)), next_poll(self);
  };
  cq->next_poll = next_poll;
  cq->end_poll = [](ibv_cq_ex*) {};
  cq->read_wc_flags = [](ibv_cq_ex* self) -> unsigned { return current(self).flags; };
  if (stamped) cq->read_completion_ts = [](ibv_cq_ex* self) { return current(self).ticks; };
  if (asks(IBV_WC_EX_WITH_BYTE_LEN))
    cq->read_byte_len = [](ibv_cq_ex* self) { return current(self).byte_len; };
  if (asks(IBV_WC_EX_WITH_SRC_QP)) cq->read_src_qp = [](ibv_cq_ex* self) { return current(self).source_qpn; };
  if (asks(IBV_WC_EX_WITH_IMM)) cq->read_imm_data = [](ibv_cq_ex*) { return __be32{}; };
  if (asks(IBV_WC_EX_WITH_SLID))
    cq->read_slid = [](ibv_cq_ex* self) -> uint32_t { return current(self).slid; };
  if (asks(IBV_WC_EX_WITH_SL)) cq->read_sl = [](ibv_cq_ex* self) { return current(self).sl; };
  return cq;
}

int post_recv(ibv_qp* base, ibv_recv_wr* request, ibv_recv_wr** refused) {
  Qp& qp = *static_cast<Qp*>(base);
  for (; request != nullptr; request = request->next) {
    *refused = request;
    if (qp.state == IBV_QPS_RESET || request->num_sge != 1) return adapter().misuse("a bad receive request");
    if (qp.posted.full()) return adapter().misuse("the receive queue overflows", ENOMEM);
    qp.posted.push({request->wr_id, *request->sg_list});
  }
  return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  Adapter& model = adapter();
  if (qp->state != IBV_QPS_RTS) return model.misuse("a send before RTS");
  const auto* message = reinterpret_cast<const uint8_t*>(request->sg_list->addr);
  test::Send send{.source = model.gid(),
                  .group = static_cast<Route*>(request->wr.ud.ah)->group,
                  .qpn = qp->qp_num,
                  .payload = {message, message + request->sg_list->length},
                  .slid = kLid,
                  .qkey = request->wr.ud.remote_qkey};
  if (!model.settings.ethernet) send.dlid = kMlid;
  const Buffer frame = test::frame_of(send);
  const std::lock_guard lock(model.mutex);
  model.steer(Bytes(frame).subspan(send.dlid ? 16 : 0));
  model.complete(qp->send_cq, {.wr_id = request->wr_id});
  return 0;
}

Qp* make_qp(ibv_pd* domain, ibv_qp_type type) {
  static uint32_t last_number = 0x100;
  Qp* qp = create<Qp>();
  qp->context = domain->context;
  qp->pd = domain;
  qp->qp_type = type;
  qp->qp_num = ++last_number;
  adapter().qps.push_back(qp);
  return qp;
}

ibv_qp* create_rss_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* wanted) {
  const ibv_rx_hash_conf& hash = wanted->rx_hash_conf;
  if (wanted->comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH) ||
      wanted->qp_type != IBV_QPT_RAW_PACKET || wanted->send_cq != nullptr ||
      hash.rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ || hash.rx_hash_key_len != 40) {
    return refuse(adapter().misuse("a bad RSS QP"));
  }
  Qp* qp = make_qp(wanted->pd, wanted->qp_type);
  qp->striding = static_cast<Table*>(wanted->rwq_ind_tbl)->queue;
  return qp;
}

ibv_flow* create_flow(ibv_qp* qp, ibv_flow_attr* wanted) {
  Adapter& model = adapter();
  const std::lock_guard lock(model.mutex);
  if (model.settings.sniffer_crashes) raise(SIGKILL);
  if (const int code = model.judge(*static_cast<Qp*>(qp), *wanted)) return refuse(code);
  const bool sniffer = wanted->type == IBV_FLOW_ATTR_SNIFFER;
  Rule* rule = model.rules.emplace_back(create<Rule>());
  rule->context = qp->context;
  rule->qp = static_cast<Qp*>(qp);
  rule->type = wanted->type;
  rule->copies =
      sniffer ? !model.settings.sniffer_steals : (wanted->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0;
  model.log(std::string(sniffer ? "sniffer" : "other") + " rule" +
            (rule->qp->striding != nullptr ? ", striding" : ""));
  return rule;
}

int destroy_flow(ibv_flow* rule) {
  const std::lock_guard lock(adapter().mutex);
  std::erase(adapter().rules, rule);
  adapter().log("rule removed");
  return destroy(static_cast<Rule*>(rule));
}

int query_device(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex* limits, size_t) {
  const Settings& settings = adapter().settings;
  *limits = {};
  ibv_device_attr& basic = limits->orig_attr;
  const std::string firmware =
      (settings.mlx5 ? "16." : "2.") + std::to_string(settings.firmware_minor) + ".5000";
  firmware.copy(basic.fw_ver, sizeof basic.fw_ver - 1);
  basic.device_cap_flags = settings.steering ? IBV_DEVICE_MANAGED_FLOW_STEERING : 0;
  basic.max_qp_wr = settings.mlx5 ? 32768 : 16351;
  basic.max_cqe = (1 << 22) - 1;
  basic.max_mcast_grp = 8192;
  basic.max_mcast_qp_attach = 240;
  basic.phys_port_cnt = 1;
  limits->hca_core_clock = settings.stamps ? kClockKilohertz : 0;
  limits->completion_timestamp_mask = adapter().tick_mask();
  return 0;
}

int query_port(ibv_context*, uint8_t, ibv_port_attr* port, size_t) {
  const bool ethernet = adapter().settings.ethernet;
  *port = {.state = IBV_PORT_ACTIVE,
           .active_mtu = IBV_MTU_1024,
           .gid_tbl_len = adapter().settings.switchdev ? 0 : 2};
  port->lid = ethernet ? 0 : kLid;
  port->link_layer = ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

void offer_work_queues(verbs_context& verbs) {
  verbs.create_qp_ex = create_rss_qp;
  verbs.modify_wq = [](ibv_wq* queue, ibv_wq_attr* change) {
    if (queue->state == IBV_WQS_RESET) static_cast<Wq*>(queue)->doorbell = 0;
    queue->state = change->wq_state;
    return 0;
  };
  verbs.destroy_wq = [](ibv_wq* queue) {
    if (std::ranges::count(adapter().qps, queue, &Qp::striding) > 0)
      return adapter().misuse("WQ in use", EBUSY);
    std::erase(adapter().work_queues, queue);
    return destroy(static_cast<Wq*>(queue));
  };
  verbs.create_rwq_ind_table = [](ibv_context* context,
                                  ibv_rwq_ind_table_init_attr* wanted) -> ibv_rwq_ind_table* {
    Table* table = create<Table>();
    table->context = context;
    table->queue = static_cast<Wq*>(wanted->ind_tbl[0]);
    return table;
  };
  verbs.destroy_rwq_ind_table = [](ibv_rwq_ind_table* table) { return destroy(static_cast<Table*>(table)); };
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  Adapter& model = adapter();
  if (count != nullptr) *count = model.settings.neighbour ? 2 : 1;
  return new ibv_device* [3] {
    &model.device, model.settings.neighbour ? &model.neighbour : nullptr, nullptr
  };
}
void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context* ibv_open_device(ibv_device* device) {
  if (!adapter().settings.opens) {
    errno = EACCES;
    return nullptr;
  }
  std::ofstream(adapter().folder / "opened", std::ios::app) << device->name << '\n';
  ++adapter().contexts;
  auto& verbs = *new verbs_context{};
  verbs.sz = sizeof verbs;
  verbs.query_device_ex = query_device;
  verbs.query_port = query_port;
  verbs.create_cq_ex = create_cq_ex;
  verbs.ibv_create_flow = create_flow;
  verbs.ibv_destroy_flow = destroy_flow;
  verbs.query_rt_values = [](ibv_context*, ibv_values_ex* values) {
    values->raw_clock = {0, static_cast<long>(adapter().ticks())};
    return 0;
  };
  offer_work_queues(verbs);
  ibv_context& context = verbs.context;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.device = device;
  context.async_fd = adapter().events.get();
  context.ops.poll_cq = poll_cq;
  context.ops.post_recv = post_recv;
  context.ops.post_send = post_send;
  context.ops.req_notify_cq = [](ibv_cq* cq, int) { return cq_of(cq).armed = true, 0; };
  return &context;
}

int ibv_close_device(ibv_context* context) {
  if (--adapter().contexts == 0 && adapter().objects != 0) adapter().misuse("objects are left at the close");
  delete verbs_get_ctx(context);
  return 0;
}

int _ibv_query_gid_ex(ibv_context*, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t, size_t) {
  if (index != 0) return ENODATA;
  *entry = {load<ibv_gid>(adapter().gid().bytes.data()), index, port,
            adapter().settings.ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB};
  return 0;
}
int ibv_query_gid(ibv_context*, uint8_t, int, ibv_gid* gid) { return store(gid->raw, adapter().gid()), 0; }
int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  ibv_device_attr_ex all{};
  const int code = query_device(context, nullptr, &all, sizeof all);
  return *limits = all.orig_attr, code;
}
int(ibv_query_port)(ibv_context* context, uint8_t number, _compat_ibv_port_attr* port) {
  return query_port(context, number, reinterpret_cast<ibv_port_attr*>(port), sizeof(ibv_port_attr));
}
int ibv_get_device_index(ibv_device*) { return -1; }
int ibv_query_pkey(ibv_context*, uint8_t, int, __be16* pkey) { return *pkey = 0xffff, 0; }
int ibv_get_pkey_index(ibv_context*, uint8_t, __be16 pkey) { return pkey == 0xffff ? 0 : -1; }

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  uint8_t type = 0;
  if (read(context->async_fd, &type, 1) != 1) return -1;
  event->element.port_num = 1;
  event->event_type = static_cast<ibv_event_type>(type);
  return 0;
}
void ibv_ack_async_event(ibv_async_event*) {}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  auto* domain = create<ibv_pd>();
  domain->context = context;
  return domain;
}
int ibv_dealloc_pd(ibv_pd* domain) {
  if (std::ranges::count(adapter().regions, domain, &ibv_mr::pd) > 0)
    return adapter().misuse("PD in use", EBUSY);
  return destroy(domain);
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* start, size_t size, int access) {
  static uint32_t last_key = 0;
  if ((access & IBV_ACCESS_LOCAL_WRITE) == 0) adapter().misuse("the adapter cannot write there");
  ibv_mr* region = adapter().regions.emplace_back(create<ibv_mr>());
  *region = {.context = domain->context, .pd = domain, .addr = start, .length = size, .lkey = ++last_key};
  return region;
}
int ibv_dereg_mr(ibv_mr* region) {
  if (std::ranges::count(adapter().qps, region->pd, &Qp::pd) +
          std::ranges::count(adapter().work_queues, region->pd, &Wq::pd) >
      0) {
    adapter().misuse("memory is deregistered under a live queue");
  }
  std::erase(adapter().regions, region);
  return destroy(region);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* /*context*/) {
  Channel* channel = create<Channel>();
  channel->fd = eventfd(0, EFD_CLOEXEC);
  return channel;
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  close(channel->fd);
  return destroy(static_cast<Channel*>(channel));
}
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** /*context*/) {
  uint64_t count = 0;
  if (read(channel->fd, &count, sizeof count) < 0) return -1;
  *cq = ibv_cq_ex_to_cq(static_cast<Channel*>(channel)->cq);
  ++(*cq)->comp_events_completed;
  return 0;
}
void ibv_ack_cq_events(ibv_cq* cq, unsigned count) { cq->comp_events_completed -= count; }

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void*, ibv_comp_channel* channel, int) {
  return ibv_cq_ex_to_cq(make_cq(context, depth, channel));
}
int ibv_destroy_cq(ibv_cq* cq) {
  if (cq->comp_events_completed != 0) adapter().misuse("an unacknowledged event would hang this");
  if (std::ranges::count(adapter().qps, cq, &Qp::recv_cq) > 0) return adapter().misuse("CQ in use", EBUSY);
  return destroy(&cq_of(cq));
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  ibv_device_attr_ex limits;
  query_device(nullptr, nullptr, &limits, 0);
  if (wanted->cap.max_recv_wr > static_cast<uint32_t>(limits.orig_attr.max_qp_wr)) return refuse(EINVAL);
  if (wanted->qp_type == IBV_QPT_RAW_PACKET && !adapter().settings.ethernet) return refuse(EOPNOTSUPP);
  Qp* qp = make_qp(domain, wanted->qp_type);
  qp->send_cq = wanted->send_cq;
  qp->recv_cq = wanted->recv_cq;
  qp->posted.reset(wanted->cap.max_recv_wr);
  return qp;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) {
  const bool datagram = qp->qp_type == IBV_QPT_UD;
  int required = IBV_QP_STATE;
  if (change->qp_state == IBV_QPS_INIT)
    required |= IBV_QP_PORT | (datagram ? IBV_QP_QKEY | IBV_QP_PKEY_INDEX : 0);
  if (change->qp_state == IBV_QPS_RTS && datagram) required |= IBV_QP_SQ_PSN;
  if (mask != required || change->qp_state != qp->state + 1) return adapter().misuse("a bad QP transition");
  if ((mask & IBV_QP_QKEY) != 0) static_cast<Qp*>(qp)->qkey = change->qkey;
  qp->state = change->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* base) {
  auto* qp = static_cast<Qp*>(base);
  if (!qp->groups.empty() || std::ranges::count(adapter().rules, qp, &Rule::qp) > 0) {
    return adapter().misuse("QP in use", EBUSY);
  }
  std::erase(adapter().qps, qp);
  return destroy(qp);
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* mgid, uint16_t mlid) {
  const Gid group = Gid::from_bytes(mgid->raw);
  if (qp->qp_type != IBV_QPT_UD || !group.is_multicast()) return EINVAL;
  if (!adapter().settings.ethernet && (mlid < 0xc000 || mlid == 0xffff)) return EINVAL;
  static_cast<Qp*>(qp)->groups.insert(group);
  adapter().log("attach " + group.text());
  return 0;
}
int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* mgid, uint16_t) {
  return static_cast<Qp*>(qp)->groups.erase(Gid::from_bytes(mgid->raw)) == 1 ? 0 : EINVAL;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* wanted) {
  Route* route = create<Route>();
  route->context = domain->context;
  route->group = Gid::from_bytes(wanted->grh.dgid.raw);
  return route;
}
int ibv_destroy_ah(ibv_ah* route) { return destroy(static_cast<Route*>(route)); }

bool mlx5dv_is_supported(ibv_device*) { return adapter().settings.mlx5; }

int mlx5dv_query_device(ibv_context*, mlx5dv_context* offers) {
  offers->comp_mask &= MLX5DV_CONTEXT_MASK_STRIDING_RQ;
  if (adapter().settings.striding) offers->striding_rq_caps = {6, 13, 9, 16, 1U << IBV_QPT_RAW_PACKET};
  return 0;
}

ibv_wq* mlx5dv_create_wq(ibv_context* context, ibv_wq_init_attr* wanted, mlx5dv_wq_init_attr* striding) {
  const mlx5dv_striding_rq_init_attr& shape = striding->striding_rq_attrs;
  if (!adapter().settings.striding || wanted->wq_type != IBV_WQT_RQ || wanted->max_sge != 1 ||
      std::clamp(shape.single_stride_log_num_of_bytes, 6U, 13U) != shape.single_stride_log_num_of_bytes ||
      std::clamp(shape.single_wqe_log_num_of_strides, 9U, 16U) != shape.single_wqe_log_num_of_strides) {
    return refuse(adapter().misuse("a bad striding queue"));
  }
  Wq* queue = adapter().work_queues.emplace_back(create<Wq>());
  queue->context = context;
  queue->pd = wanted->pd;
  queue->cq = wanted->cq;
  queue->shape = shape;
  queue->descriptors.resize(std::bit_ceil(wanted->max_wr));
  return queue;
}

int mlx5dv_init_obj(mlx5dv_obj* object, uint64_t type) {
  if (type != MLX5DV_OBJ_RWQ) return adapter().misuse("mapping a CQ takes it from ibv_poll_cq");
  Wq& queue = *static_cast<Wq*>(object->rwq.in);
  *object->rwq.out = {queue.descriptors.data(), &queue.doorbell,
                      static_cast<uint32_t>(queue.descriptors.size()), sizeof(mlx5_mprq_wqe)};
  return 0;
}

}  // extern "C"

}  // namespace mcscope::verbs_double
