// Hooks for the ways in which a program asks for a group: rdma_cm, and a socket's IP join.
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <map>

#include "capture/run/tap/objects.hpp"
#include "wire/events/program.hpp"

#define MCSCOPE_CM(function) MCSCOPE_NEXT("librdmacm.so.1", function)

namespace mcscope::tap {
namespace {

using Step = wire::ProgramJoin::Step;

// The start of the kernel's sockaddr_ib.
constexpr int kInfinibandFamily = 27;
constexpr size_t kInfinibandAddressOffset = 8;

std::optional<Gid> address_of(const void* socket_address) {
  if (socket_address == nullptr) return std::nullopt;
  const auto* bytes = static_cast<const uint8_t*>(socket_address);
  switch (load<sa_family_t>(bytes)) {
    case AF_INET: return Gid::from_ipv4(be32(bytes + offsetof(sockaddr_in, sin_addr)));
    case AF_INET6: return Gid::from_bytes(bytes + offsetof(sockaddr_in6, sin6_addr));
    case kInfinibandFamily: return Gid::from_bytes(bytes + kInfinibandAddressOffset);
    default: return std::nullopt;
  }
}

// The joins that have not been left, by their rdma_cm ID or socket.
class Joins {
 public:
  struct Join {
    wire::ProgramJoin record;
    const void* context = nullptr;
  };

  // Never destroyed: programs leave groups in their own destructors.
  static Joins& all() {
    static Joins& joins = *new Joins;
    return joins;
  }

  uint32_t add(uintptr_t owner, Join join) {
    join.record.id = next_number();
    record(join.record);
    const std::lock_guard guard(lock_);
    joins_.emplace(owner, join);
    return join.record.id;
  }

  // Lets `change` edit the first join that `rank` likes best, and records it. A rank of 0 is no match.
  template <class Rank, class Change>
  bool update(uintptr_t owner, const Rank& rank, const Change& change) {
    const std::lock_guard guard(lock_);
    const auto [first, end] = joins_.equal_range(owner);
    const auto best = std::max_element(first, end, [&](const auto& one, const auto& other) {
      return rank(one.second) < rank(other.second);
    });
    if (best == end || rank(best->second) == 0) return false;
    change(best->second.record);
    record(best->second.record);
    if (best->second.record.step == Step::left) joins_.erase(best);
    return true;
  }

  // All of the owner's, if there is no address.
  void leave(uintptr_t owner, const std::optional<Gid>& address) {
    const auto rank = [&](const Join& join) { return !address || join.record.address == *address ? 1 : 0; };
    while (update(owner, rank, [](wire::ProgramJoin& join) { join.step = Step::left, join.error = 0; })) {
    }
  }

 private:
  SpinLock lock_;
  std::multimap<uintptr_t, Join> joins_;
};

uintptr_t owner_of(const rdma_cm_id* id) { return reinterpret_cast<uintptr_t>(id); }

bool is_answer(const rdma_cm_event& event) {
  return event.event == RDMA_CM_EVENT_MULTICAST_JOIN || event.event == RDMA_CM_EVENT_MULTICAST_ERROR;
}

// With `unanswered`, only for the join of that number, and only if it still waits.
void record_answer(const rdma_cm_event& event, std::optional<uint32_t> unanswered = std::nullopt) {
  const rdma_ud_param& answer = event.param.ud;
  const Gid mgid = Gid::from_bytes(answer.ah_attr.grh.dgid.raw);
  // Programs often give all joins one context. Every mapping to an MGID keeps the address's low bits.
  const auto rank = [&](const Joins::Join& join) {
    if (join.context != answer.private_data || join.record.step == Step::failed) return 0;
    if (unanswered && (join.record.id != *unanswered || join.record.step != Step::asked)) return 0;
    const bool same_group = ((join.record.address.ipv4() ^ mgid.ipv4()) & 0x0fff'ffff) == 0;
    return 1 + (same_group ? 2 : 0) + (join.record.step == Step::asked ? 1 : 0);
  };
  Joins::all().update(owner_of(event.id), rank, [&](wire::ProgramJoin& join) {
    join.step = event.event == RDMA_CM_EVENT_MULTICAST_JOIN ? Step::joined : Step::failed;
    join.error = static_cast<uint32_t>(std::abs(event.status));
    if (event.id->qp != nullptr) join.qpn = event.id->qp->qp_num;
    if (!mgid.is_multicast()) return;
    join.mgid = mgid;
    join.mlid = answer.ah_attr.dlid;
    join.qkey = answer.qkey;
    join.sl = answer.ah_attr.sl;
  });
}

// An ID without an event channel gets its answer during the call, so the request is recorded first.
template <class Call>
int join(rdma_cm_id* id, const sockaddr* group, void* context, bool send_only, const Call& call) {
  const std::optional<Gid> address = address_of(group);
  if (!address || !recording()) return call();
  wire::ProgramJoin asked{
      .address = *address, .send_only = send_only, .source = address_of(rdma_get_local_addr(id))};
  if (id->qp != nullptr) asked.qpn = id->qp->qp_num;
  const uint32_t number = Joins::all().add(owner_of(id), {asked, context});
  const int result = call();
  const KeepErrno keep;
  if (result == 0) {
    // A librdmacm that was linked with -Bsymbolic-functions fetches that answer without passing our hook.
    if (id->event != nullptr && is_answer(*id->event)) record_answer(*id->event, number);
    return 0;
  }
  Joins::all().update(
      owner_of(id),
      [&](const Joins::Join& known) {
        return known.record.id == number && known.record.step != Step::failed;
      },
      [&](wire::ProgramJoin& failed) { failed.step = Step::failed, failed.error = keep.value; });
  return result;
}

struct SocketRequest {
  std::optional<Gid> group;
  bool join = false;
};

SocketRequest socket_request(int level, int option, const void* value, socklen_t size) {
  const auto* bytes = static_cast<const uint8_t*>(value);
  if (level != IPPROTO_IP && level != IPPROTO_IPV6) return {};
  if ((option == MCAST_JOIN_GROUP || option == MCAST_LEAVE_GROUP || option == MCAST_JOIN_SOURCE_GROUP) &&
      size >= sizeof(group_req))
    return {address_of(bytes + offsetof(group_req, gr_group)), option != MCAST_LEAVE_GROUP};
  if (level == IPPROTO_IPV6 && (option == IPV6_JOIN_GROUP || option == IPV6_LEAVE_GROUP) &&
      size >= sizeof(ipv6_mreq))
    return {Gid::from_bytes(bytes), option == IPV6_JOIN_GROUP};
  if (level == IPPROTO_IP && size >= sizeof(ip_mreq) &&
      (option == IP_ADD_MEMBERSHIP || option == IP_DROP_MEMBERSHIP || option == IP_ADD_SOURCE_MEMBERSHIP))
    return {Gid::from_ipv4(be32(bytes)), option != IP_DROP_MEMBERSHIP};
  return {};
}

}  // namespace

MCSCOPE_HOOK int rdma_join_multicast(rdma_cm_id* id, sockaddr* group, void* context) {
  return join(id, group, context, false, [&] { return MCSCOPE_CM(rdma_join_multicast)(id, group, context); });
}

MCSCOPE_HOOK int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* asked, void* context) {
  const auto call = [&] { return MCSCOPE_CM(rdma_join_multicast_ex)(id, asked, context); };
  if ((asked->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) == 0) return call();
  return join(id, asked->addr, context, asked->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, call);
}

MCSCOPE_HOOK int rdma_get_cm_event(rdma_event_channel* events, rdma_cm_event** event) {
  const int result = MCSCOPE_CM(rdma_get_cm_event)(events, event);
  const KeepErrno keep;
  if (result == 0 && recording() && is_answer(**event)) record_answer(**event);
  return result;
}

MCSCOPE_HOOK int rdma_leave_multicast(rdma_cm_id* id, sockaddr* group) {
  if (const auto address = address_of(group); address && recording())
    Joins::all().leave(owner_of(id), address);
  return MCSCOPE_CM(rdma_leave_multicast)(id, group);
}

MCSCOPE_HOOK int rdma_destroy_id(rdma_cm_id* id) {
  if (recording()) Joins::all().leave(owner_of(id), std::nullopt);
  return MCSCOPE_CM(rdma_destroy_id)(id);
}

MCSCOPE_HOOK int setsockopt(int socket, int level, int option, const void* value, socklen_t size) noexcept {
  const int result = MCSCOPE_NEXT("libc.so.6", setsockopt)(socket, level, option, value, size);
  if (result != 0) return result;
  const KeepErrno keep;
  const SocketRequest request = socket_request(level, option, value, size);
  if (!request.group || !recording()) return 0;
  if (request.join) {
    Joins::all().add(socket, {{.step = Step::joined, .address = *request.group, .by_socket = true}});
  } else {
    Joins::all().leave(socket, request.group);
  }
  return 0;
}

}  // namespace mcscope::tap
