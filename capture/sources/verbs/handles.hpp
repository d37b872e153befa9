// Owners of verbs objects. Declare them in the order of creation, so that they go in the order that the
// drivers demand: flow, QP, queues, memory region, protection domain, context.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "base/error.hpp"

namespace mcscope::capture::verbs {

template <auto kDestroy>
struct Destroy {
  template <class Object>
  void operator()(Object* object) const {
    kDestroy(object);
  }
};

template <class Object, auto kDestroy>
using Handle = std::unique_ptr<Object, Destroy<kDestroy>>;

// The header's own versions of these are static, and so differ from one source file to the next.
int destroy_flow(ibv_flow* flow);
int destroy_work_queue(ibv_wq* queue);
int destroy_queue_table(ibv_rwq_ind_table* table);

using ProtectionDomain = Handle<ibv_pd, ibv_dealloc_pd>;
using MemoryRegion = Handle<ibv_mr, ibv_dereg_mr>;
using CompletionChannel = Handle<ibv_comp_channel, ibv_destroy_comp_channel>;
using CompletionQueue = Handle<ibv_cq, ibv_destroy_cq>;
using WorkQueue = Handle<ibv_wq, destroy_work_queue>;
using QueueTable = Handle<ibv_rwq_ind_table, destroy_queue_table>;
using QueuePair = Handle<ibv_qp, ibv_destroy_qp>;
using AddressHandle = Handle<ibv_ah, ibv_destroy_ah>;
using Flow = Handle<ibv_flow, destroy_flow>;

// "cannot `action`: " and the cause, with the remedy for the usual ones.
Error verbs_error(const char* action, int code = errno);

template <class Object>
Object* made(Object* object, const char* action) {
  if (object == nullptr) throw verbs_error(action);
  return object;
}

// For calls that return an errno.
inline void check(int code, const char* action) {
  if (code != 0) throw verbs_error(action, code < 0 ? errno : code);
}

}  // namespace mcscope::capture::verbs
