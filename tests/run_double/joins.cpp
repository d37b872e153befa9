// librdmacm's synchronous join, which fetches its own answer. This library is linked with
// -Bsymbolic-functions, as Ubuntu's is. For an ID with a context it takes the way of Debian's instead,
// through the first definition.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "wire/gid.hpp"

namespace {

rdma_cm_event answer;

}  // namespace

int rdma_get_cm_event(rdma_event_channel* /*channel*/, rdma_cm_event** event) {
  *event = &answer;
  return 0;
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* group, void* context) {
  const uint32_t address = ntohl(reinterpret_cast<sockaddr_in*>(group)->sin_addr.s_addr);
  const auto mgid = mcscope::Gid::from_halves(0xff12'4001'ffff'0000, address & 0x0fff'ffff);
  answer = {.id = id, .event = RDMA_CM_EVENT_MULTICAST_JOIN};
  answer.param.ud = {.private_data = context,
                     .ah_attr = {.grh = {.dgid = mcscope::load<ibv_gid>(mgid.bytes.data())}, .dlid = 0xc001},
                     .qkey = RDMA_UDP_QKEY};
  if (id->context == nullptr) return rdma_get_cm_event(id->channel, &id->event);
  return reinterpret_cast<decltype(&rdma_get_cm_event)>(dlsym(RTLD_DEFAULT, "rdma_get_cm_event"))(id->channel,
                                                                                                  &id->event);
}
