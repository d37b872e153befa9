// What the tap keeps about the program's verbs objects. Calls on the fast path are inline functions that jump
// through tables in those objects, so they are hooked by changing the tables.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "capture/run/tap/biased_lock.hpp"
#include "capture/run/tap/channel.hpp"
#include "capture/run/tap/memory.hpp"
#include "capture/run/tap/table.hpp"

#define MCSCOPE_VERBS(function) MCSCOPE_NEXT("libibverbs.so.1", function)

namespace mcscope::tap {

// The provider's own functions.
struct Context {
  uint32_t number = 0;
  decltype(ibv_context_ops::poll_cq) poll_cq = nullptr;
  decltype(ibv_context_ops::post_send) post_send = nullptr;
  decltype(ibv_context_ops::post_recv) post_recv = nullptr;
  decltype(ibv_context_ops::post_srq_recv) post_srq_recv = nullptr;
  decltype(verbs_context::create_qp_ex) create_qp_ex = nullptr;
  decltype(verbs_context::create_cq_ex) create_cq_ex = nullptr;
  decltype(verbs_context::create_srq_ex) create_srq_ex = nullptr;
  decltype(verbs_context::ibv_create_flow) create_flow = nullptr;
  decltype(verbs_context::ibv_destroy_flow) destroy_flow = nullptr;
};

// The buffers that a QP or SRQ holds, in the order of posting. Work request IDs need not be unique, so only
// that order tells which buffer a completion filled.
struct Queue {
  struct alignas(kCacheLine) Slot {
    uint64_t id = 0;
    uint32_t size = 0;
    uint32_t count = 0;
    std::array<ibv_sge, 3> parts{};  // the first of them
  };

  BiasedLock lock;
  uint32_t number = 0;
  uint32_t depth = 0;
  bool unsettled = false;  // `posted` includes buffers that the provider may yet refuse
  uint32_t posted = 0;
  uint32_t completed = 0;
  uint32_t reported = 0;  // of `posted`
  uint32_t most_held = 0;
  uint32_t smallest = 0, largest = 0;
  uint32_t examined_key = 0;
  ReadableRegion region;  // of the latest buffer that was read
  Context provider;
  std::atomic<bool> recorded = false;  // a UD or raw-packet QP draws on it
  std::atomic<bool> direct = false;    // the program posts to it by itself
  std::vector<Slot> slots;             // a ring; the size is a power of two
  uint32_t slot_mask = 0;

  Slot& slot(uint32_t index) { return slots[index & slot_mask]; }
};

struct Cq {
  uint32_t number = 0;
  std::atomic<bool> watched = false;   // a QP that we know completes here
  std::atomic<bool> direct = false;    // the program reads it by itself
  std::atomic<uint32_t> reported = 0;  // the heartbeat at which it was found empty; 0 after a completion
  decltype(ibv_cq_ex::start_poll) start_poll = nullptr;
  decltype(ibv_cq_ex::next_poll) next_poll = nullptr;
  bool has_sl = false;
  decltype(ibv_context_ops::poll_cq) poll = nullptr;
};

// A work request of the extended interface, between ibv_wr_start and ibv_wr_complete.
struct StagedSend {
  const ibv_ah* address = nullptr;
  uint32_t remote_qpn = 0;
  uint32_t qkey = 0;
  uint32_t length = 0;
  uint32_t held = 0;
  std::array<uint8_t, ring::RawFrame::kMostBytes> start;
};

// A UD or raw-packet QP, or another that takes buffers from an SRQ.
struct Qp {
  uint32_t number = 0;
  uint32_t qpn = 0;
  bool recorded = false;
  bool raw_packet = false;
  uint8_t port = 0;
  const Context* context = nullptr;
  Queue* queue = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  ibv_qp_ex provider{};  // its ibv_wr_* functions
  std::vector<StagedSend> staged;
};

extern constinit Table<Context> contexts;
extern constinit Table<Cq> cqs;
extern constinit Table<Qp> qps;
extern constinit Table<Queue> queues;  // by QP or SRQ
extern constinit Table<Qp*> qps_by_completion;

inline uint64_t completion_key(const Cq& cq, uint32_t qpn) { return uint64_t{cq.number} << 32 | qpn; }

// Puts `hook` in the place of a function that the provider has.
template <class Function>
void divert(Function*& place, Function*& original, Function* hook) {
  if (place != nullptr && place != hook) original = std::exchange(place, hook);
}

// objects.cpp
Context& tapped(ibv_context* context);
uint32_t next_number();

// receive.cpp
void divert_receiving(ibv_context& context, Context& original);
// Call it with the queue's lock held.
void add_posts(Queue& queue, uint64_t stamp);
bool is_diverted(const ibv_context& context);
void divert_polling(ibv_cq_ex& cq, Cq& original);

// send.cpp
void divert_sending(ibv_context& context, Context& original);
void divert_work_requests(ibv_qp_ex& qp, ibv_qp_ex& original);

// groups.cpp
void divert_flows(verbs_context& context, Context& original);

}  // namespace mcscope::tap
