// Hooks for the making, changing and destroying of verbs objects.
#include "capture/run/tap/objects.hpp"

#include <infiniband/mlx5dv.h>

#include <bit>

#include "wire/events/program.hpp"

#define MCSCOPE_MLX5(function) MCSCOPE_NEXT("libmlx5.so.1", function)

namespace mcscope::tap {

constinit Table<Context> contexts;
constinit Table<Cq> cqs;
constinit Table<Qp> qps;
constinit Table<Queue> queues;
constinit Table<Qp*> qps_by_completion;

namespace {

using Hidden = wire::QpHidden;

constexpr uint64_t kNeededFields = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;
constexpr uint32_t kMostStagedAtFirst = 64;

// Destroying waits for other threads, so it takes no lock, and the address may be a new object's by the time
// it returns. That object has then been given a new number.
template <class Value, class Destroy>
int destroy(Table<Value>& table, const void* handle, const Destroy& call) {
  const Value* value = table.find(handle);
  const uint32_t number = value != nullptr ? value->number : 0;
  const int result = call();
  if (result == 0 && value != nullptr)
    table.erase_if(table.key_of(handle), [&](const Value& now) { return now.number == number; });
  return result;
}

Cq& add_cq(const ibv_cq* handle) {
  const Context& context = tapped(handle->context);
  return cqs.set(cqs.key_of(handle), [&](Cq& cq) {
    cq.poll = context.poll_cq;
    cq.number = next_number();
    cq.watched = cq.direct = cq.has_sl = false;
    cq.reported = 0;
  });
}

Cq* cq_of(const ibv_cq* handle) {
  if (handle == nullptr) return nullptr;
  Cq* cq = cqs.find(handle);
  return cq != nullptr ? cq : &add_cq(handle);
}

Queue& add_queue(const void* handle, const Context& context, uint32_t depth) {
  BiasedLock::prepare();
  return queues.set(queues.key_of(handle), [&](Queue& queue) {
    const std::lock_guard guard(queue.lock);
    queue.number = next_number();
    queue.depth = depth;
    queue.provider = context;
    queue.posted = queue.completed = queue.reported = queue.most_held = queue.largest = queue.examined_key =
        0;
    queue.smallest = UINT32_MAX;
    queue.recorded = queue.direct = false;
    queue.slots.assign(std::bit_ceil(depth + 1), {});
    queue.slot_mask = static_cast<uint32_t>(queue.slots.size() - 1);
    queue.region = {};
  });
}

void record_creation(ibv_qp& handle, const Qp& qp, uint32_t depth, uint32_t flags) {
  wire::QpCreate created{.qpn = qp.qpn,
                         .device = handle.context->device->name,
                         .raw_packet = qp.raw_packet,
                         .receive_depth = depth,
                         .queue = qp.queue->number,
                         .cq = qp.receive_cq != nullptr ? qp.receive_cq->number : 0,
                         .shared_queue = handle.srq != nullptr,
                         .waits_for_events = handle.recv_cq != nullptr && handle.recv_cq->channel != nullptr,
                         .blocks_loopback = (flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) != 0};
  ibv_device_attr device{};
  if (MCSCOPE_VERBS(ibv_query_device)(handle.context, &device) == 0) {
    created.max_mcast_grp = device.max_mcast_grp;
    created.max_mcast_qp_attach = device.max_mcast_qp_attach;
    created.max_total_mcast_qp_attach = device.max_total_mcast_qp_attach;
  }
  record(created);
  if (qp.receive_cq == nullptr) {
    record(Hidden{.qpn = qp.qpn, .reason = Hidden::Reason::work_queues});
  } else if (qp.receive_cq->direct || qp.queue->direct) {
    record(Hidden{.qpn = qp.qpn});
  }
  channel.prepare();
}

ibv_qp* add_qp(ibv_qp* handle, const ibv_qp_cap& capacity, uint32_t flags) {
  if (handle == nullptr || !recording()) return handle;
  const KeepErrno keep;
  const bool recorded = handle->qp_type == IBV_QPT_UD || handle->qp_type == IBV_QPT_RAW_PACKET;
  if (!recorded && handle->srq == nullptr) return qps.erase(handle), queues.erase(handle), handle;
  const Context& context = tapped(handle->context);
  Queue* queue = handle->srq != nullptr ? queues.find(handle->srq) : nullptr;
  if (queue == nullptr) queue = &add_queue(handle, context, capacity.max_recv_wr);
  Cq* send_cq = cq_of(handle->send_cq);
  Cq* receive_cq = cq_of(handle->recv_cq);
  Qp& qp = qps.set(qps.key_of(handle), [&](Qp& added) {
    added = {.number = next_number(),
             .qpn = handle->qp_num,
             .recorded = recorded,
             .raw_packet = handle->qp_type == IBV_QPT_RAW_PACKET,
             .context = &context,
             .queue = queue,
             .send_cq = send_cq,
             .receive_cq = receive_cq};
  });
  for (Cq* cq : {send_cq, receive_cq}) {
    if (cq == nullptr) continue;
    qps_by_completion.set(completion_key(*cq, qp.qpn), [&](Qp*& entry) { entry = &qp; });
    cq->watched = true;
  }
  if (!recorded) return handle;
  record_creation(*handle, qp, capacity.max_recv_wr, flags);
  const std::lock_guard guard(queue->lock);
  // An SRQ may have been filled before its first QP was made.
  if (!queue->recorded.exchange(true) && queue->posted != queue->completed) {
    add_posts(*queue, now());
    channel.publish();
  }
  return handle;
}

// Providers change these functions with the QP's state.
void divert_if_extended(ibv_qp* handle, Qp& qp) {
  if (qp.provider.wr_start != nullptr)
    divert_work_requests(*reinterpret_cast<ibv_qp_ex*>(handle), qp.provider);
}

ibv_qp* add_qp(ibv_qp* handle, const ibv_qp_init_attr_ex& asked) {
  add_qp(handle, asked.cap, (asked.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? asked.create_flags : 0);
  Qp* qp = handle != nullptr ? qps.find(handle) : nullptr;
  if (qp != nullptr && qp->recorded && (asked.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    qp->staged.reserve(std::min(asked.cap.max_send_wr, kMostStagedAtFirst));
    if (ibv_qp_ex* extended = MCSCOPE_VERBS(ibv_qp_to_qp_ex)(handle))
      divert_work_requests(*extended, qp->provider);
  }
  return handle;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* asked) {
  return add_qp(contexts.find(context)->create_qp_ex(context, asked), *asked);
}

// An extended CQ offers only the fields that were asked for, so we ask for ours too.
template <class Create>
ibv_cq_ex* create_extended_cq(ibv_cq_init_attr_ex& asked, const Create& create) {
  const uint64_t fields = std::exchange(asked.wc_flags, asked.wc_flags | kNeededFields);
  ibv_cq_ex* handle = create();
  asked.wc_flags = fields;
  const bool readable = handle != nullptr;
  if (!readable && (fields & kNeededFields) != kNeededFields) handle = create();
  if (handle == nullptr) return nullptr;
  Cq& cq = add_cq(ibv_cq_ex_to_cq(handle));
  cq.has_sl = (fields & IBV_WC_EX_WITH_SL) != 0;
  cq.direct = !readable;
  if (readable) divert_polling(*handle, cq);
  return handle;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* asked) {
  return create_extended_cq(*asked, [&] { return contexts.find(context)->create_cq_ex(context, asked); });
}

ibv_srq* add_srq(ibv_srq* handle, const ibv_srq_attr& attributes) {
  if (handle != nullptr && recording()) add_queue(handle, tapped(handle->context), attributes.max_wr);
  return handle;
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* asked) {
  ibv_srq* handle = contexts.find(context)->create_srq_ex(context, asked);
  const bool basic = (asked->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 || asked->srq_type == IBV_SRQT_BASIC;
  return basic ? add_srq(handle, asked->attr) : handle;
}

void describe_port(ibv_context* context, uint8_t port, wire::QpModify& change) {
  change.port = port;
  ibv_port_attr attributes{};
  if (MCSCOPE_VERBS(ibv_query_port)(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes)) ==
      0) {
    change.ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (attributes.active_mtu >= IBV_MTU_256) change.mtu = 128U << attributes.active_mtu;
    if (attributes.lid != 0) change.lid = attributes.lid;
  }
  ibv_gid gid{};
  if (MCSCOPE_VERBS(ibv_query_gid)(context, port, 0, &gid) == 0) change.port_gid = Gid::from_bytes(gid.raw);
}

void record_change(ibv_qp* handle, Qp& qp, const ibv_qp_attr& attributes, int mask) {
  wire::QpModify change{.qpn = qp.qpn};
  if ((mask & IBV_QP_STATE) != 0) change.state = static_cast<wire::QpPhase>(attributes.qp_state);
  if ((mask & IBV_QP_QKEY) != 0) change.qkey = attributes.qkey;
  if ((mask & IBV_QP_PORT) != 0) describe_port(handle->context, qp.port = attributes.port_num, change);
  uint16_t pkey = 0;
  if ((mask & IBV_QP_PKEY_INDEX) != 0 &&
      MCSCOPE_VERBS(ibv_query_pkey)(handle->context, qp.port, attributes.pkey_index, &pkey) == 0)
    change.pkey = be16toh(pkey);
  record(change);
  if (change.state == wire::QpPhase::reset && handle->srq == nullptr) {
    const std::lock_guard guard(qp.queue->lock);
    qp.queue->completed = qp.queue->posted;
  }
  divert_if_extended(handle, qp);
}

ibv_mr* registered(ibv_mr* region, uint64_t first_address, unsigned access) {
  if (region != nullptr && recording() && (access & IBV_ACCESS_ZERO_BASED) == 0)
    add_region(tapped(region->context).number, *region, first_address);
  return region;
}

template <class Concerned>
void hide_qps(const Concerned& concerned) {
  const KeepErrno keep;
  qps.for_each([&](const Qp& qp) {
    if (qp.recorded && concerned(qp)) record(Hidden{.qpn = qp.qpn});
  });
}

void hide(const mlx5dv_obj& objects, uint64_t kinds) {
  Cq* cq = (kinds & MLX5DV_OBJ_CQ) != 0 ? cq_of(objects.cq.in) : nullptr;
  Queue* queue = (kinds & MLX5DV_OBJ_SRQ) != 0 ? queues.find(objects.srq.in) : nullptr;
  const Qp* own = (kinds & MLX5DV_OBJ_QP) != 0 ? qps.find(objects.qp.in) : nullptr;
  if (cq != nullptr) cq->direct = true;
  if (queue != nullptr) queue->direct = true;
  if (cq == nullptr && queue == nullptr && own == nullptr) return;
  hide_qps([&](const Qp& qp) {
    return &qp == own || qp.queue == queue || (cq != nullptr && qp.receive_cq == cq);
  });
}

ibv_context* opened(ibv_context* context) {
  if (context != nullptr && recording()) tapped(context);
  return context;
}

}  // namespace

uint32_t next_number() {
  static std::atomic<uint32_t> last;
  return ++last;
}

Context& tapped(ibv_context* context) {
  // A closed context's address may come again, so the table alone does not tell.
  Context* known = contexts.find(context);
  if (known != nullptr && is_diverted(*context)) return *known;
  const KeepErrno keep;
  process_id();
  Context& original =
      contexts.set(contexts.key_of(context), [](Context& added) { added.number = next_number(); });
  divert_receiving(*context, original);
  divert_sending(*context, original);
  verbs_context* extended = verbs_get_ctx(context);
  if (extended != nullptr && extended->sz >= sizeof *extended - offsetof(verbs_context, create_cq_ex)) {
    divert(extended->create_qp_ex, original.create_qp_ex, create_qp_ex);
    divert(extended->create_cq_ex, original.create_cq_ex, create_cq_ex);
    divert(extended->create_srq_ex, original.create_srq_ex, create_srq_ex);
    divert_flows(*extended, original);
  }
  return original;
}

MCSCOPE_HOOK ibv_context* ibv_open_device(ibv_device* device) {
  return opened(MCSCOPE_VERBS(ibv_open_device)(device));
}

MCSCOPE_HOOK ibv_context* ibv_import_device(int descriptor) {
  return opened(MCSCOPE_VERBS(ibv_import_device)(descriptor));
}

MCSCOPE_HOOK ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attributes) {
  return opened(MCSCOPE_MLX5(mlx5dv_open_device)(device, attributes));
}

MCSCOPE_HOOK ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* asked) {
  return add_qp(MCSCOPE_VERBS(ibv_create_qp)(pd, asked), asked->cap, 0);
}

MCSCOPE_HOOK ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* asked,
                                      mlx5dv_qp_init_attr* own) {
  return add_qp(MCSCOPE_MLX5(mlx5dv_create_qp)(context, asked, own), *asked);
}

MCSCOPE_HOOK int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  const int result = MCSCOPE_VERBS(ibv_modify_qp)(handle, attributes, mask);
  const KeepErrno keep;
  Qp* qp = qps.find(handle);
  if (result == 0 && qp != nullptr && qp->recorded) record_change(handle, *qp, *attributes, mask);
  return result;
}

MCSCOPE_HOOK int ibv_destroy_qp(ibv_qp* handle) {
  const auto call = [&] { return MCSCOPE_VERBS(ibv_destroy_qp)(handle); };
  const Qp* found = qps.find(handle);
  if (found == nullptr) return call();
  const Qp qp = *found;
  const int result = destroy(qps, handle, [&] { return destroy(queues, handle, call); });
  if (result != 0) return result;
  const KeepErrno keep;
  if (qp.recorded) record(wire::QpDestroy{.qpn = qp.qpn});
  for (const Cq* cq : {qp.send_cq, qp.receive_cq}) {
    if (cq == nullptr) continue;
    qps_by_completion.erase_if(completion_key(*cq, qp.qpn),
                               [&](const Qp* now) { return now->number == qp.number || now->qpn != qp.qpn; });
  }
  return 0;
}

MCSCOPE_HOOK ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* own, ibv_comp_channel* events,
                                   int vector) {
  ibv_cq* handle = MCSCOPE_VERBS(ibv_create_cq)(context, depth, own, events, vector);
  if (handle != nullptr && recording()) add_cq(handle);
  return handle;
}

MCSCOPE_HOOK ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* asked,
                                         mlx5dv_cq_init_attr* own) {
  const auto create = [&] { return MCSCOPE_MLX5(mlx5dv_create_cq)(context, asked, own); };
  return recording() ? create_extended_cq(*asked, create) : create();
}

MCSCOPE_HOOK int ibv_destroy_cq(ibv_cq* handle) {
  return destroy(cqs, handle, [&] { return MCSCOPE_VERBS(ibv_destroy_cq)(handle); });
}

MCSCOPE_HOOK ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* asked) {
  ibv_srq* handle = MCSCOPE_VERBS(ibv_create_srq)(pd, asked);
  return add_srq(handle, asked->attr);
}

MCSCOPE_HOOK int ibv_destroy_srq(ibv_srq* handle) {
  return destroy(queues, handle, [&] { return MCSCOPE_VERBS(ibv_destroy_srq)(handle); });
}

MCSCOPE_HOOK ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* start, size_t length, int access) {
  return registered(MCSCOPE_VERBS(ibv_reg_mr)(pd, start, length, access), reinterpret_cast<uintptr_t>(start),
                    access);
}

MCSCOPE_HOOK ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* start, size_t length, uint64_t iova, int access) {
  return registered(MCSCOPE_VERBS(ibv_reg_mr_iova)(pd, start, length, iova, access), iova, access);
}

MCSCOPE_HOOK ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* start, size_t length, uint64_t iova,
                                      unsigned access) {
  return registered(MCSCOPE_VERBS(ibv_reg_mr_iova2)(pd, start, length, iova, access), iova, access);
}

// Its name differs here, since only the headers of rdma-core 59 and later declare it.
MCSCOPE_HOOK ibv_mr* register_extended(ibv_pd* pd, RegionRequest* asked) __asm__("ibv_reg_mr_ex");
ibv_mr* register_extended(ibv_pd* pd, RegionRequest* asked) {
  static void* const next = next_symbol("libibverbs.so.1", "ibv_reg_mr_ex");
  // A program that looks for the function finds this one, also beside a library that lacks it.
  if (next == nullptr) return errno = EOPNOTSUPP, nullptr;
  ibv_mr* region = reinterpret_cast<decltype(&register_extended)>(next)(pd, asked);
  if ((asked->given & (RegionRequest::kAddress | RegionRequest::kDescriptor)) != RegionRequest::kAddress)
    return region;
  const bool renamed = (asked->given & RegionRequest::kIova) != 0;
  return registered(region, renamed ? asked->iova : reinterpret_cast<uintptr_t>(asked->start), asked->access);
}

MCSCOPE_HOOK int ibv_rereg_mr(ibv_mr* region, int changes, ibv_pd* pd, void* start, size_t length,
                              int access) {
  const bool moves = recording() && (changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  if (moves) remove_region(tapped(region->context).number, region->lkey);
  const int result = MCSCOPE_VERBS(ibv_rereg_mr)(region, changes, pd, start, length, access);
  if (moves && result == 0) registered(region, reinterpret_cast<uintptr_t>(start), access);
  return result;
}

MCSCOPE_HOOK int ibv_dereg_mr(ibv_mr* region) {
  if (recording()) remove_region(tapped(region->context).number, region->lkey);
  return MCSCOPE_VERBS(ibv_dereg_mr)(region);
}

MCSCOPE_HOOK int mlx5dv_init_obj(mlx5dv_obj* objects, uint64_t kinds) {
  const int result = MCSCOPE_MLX5(mlx5dv_init_obj)(objects, kinds);
  if (result == 0 && recording()) hide(*objects, kinds);
  return result;
}

MCSCOPE_HOOK int mlx5dv_devx_qp_modify(ibv_qp* handle, const void* in, size_t in_size, void* out,
                                       size_t out_size) {
  if (recording()) hide({.qp = {.in = handle}}, MLX5DV_OBJ_QP);
  return MCSCOPE_MLX5(mlx5dv_devx_qp_modify)(handle, in, in_size, out, out_size);
}

}  // namespace mcscope::tap
