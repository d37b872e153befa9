// An open RDMA port and its group memberships.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "samples/verbs/options.hpp"

namespace mcscope::sample {

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { release(handle); }
};
template <class T, auto release>
using Handle = std::unique_ptr<T, Releaser<release>>;

template <class T>
T* made(T* handle, const char* call) {
  if (handle == nullptr) throw os_error(call);
  return handle;
}

// Verbs return an errno; rdma_cm returns -1 and sets it.
inline void check(int result, const char* call) {
  if (result != 0) throw os_error(call, result > 0 ? result : errno);
}

struct Group {
  ibv_gid mgid{};
  uint16_t mlid = 0;
};

// Joining makes the port a member. It attaches no QP: Endpoint does that.
class Port {
 public:
  explicit Port(const Options& options);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  uint8_t number() const { return number_; }
  uint8_t gid_index() const { return static_cast<uint8_t>(gid_.gid_index); }
  Gid gid() const { return Gid::from_bytes(gid_.gid.raw); }
  const std::vector<Group>& groups() const { return groups_; }

 private:
  using CmId = Handle<rdma_cm_id, rdma_destroy_id>;

  void open_device(const std::string& name);
  void choose_gid(const Options& options);
  CmId new_id();
  rdma_ud_param await(rdma_cm_event_type wanted);
  Group join_through_cm(const Gid& group, const Gid& source, bool send_only);
  void join_through_socket(const Gid& group);

  Handle<ibv_context, ibv_close_device> context_;
  Handle<ibv_pd, ibv_dealloc_pd> domain_;
  uint8_t number_ = 1;
  ibv_gid_entry gid_{};
  Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
  std::vector<CmId> ids_;
  std::vector<Descriptor> sockets_;
  std::vector<Group> groups_;
};

}  // namespace mcscope::sample
