// Traffic of the self-test's own: a sender and a listener of one group, on one host.
#pragma once

#include "capture/os/port.hpp"
#include "capture/sources/source.hpp"

namespace mcscope::capture {

struct TestMessage {
  uint64_t round = 0;  // random, so that other traffic to the group is not counted
  uint64_t number = 0;
};

// Its calls throw Error.
class TestFeed {
 public:
  virtual ~TestFeed() = default;

  virtual void send(const TestMessage& message) = 0;
  // The payloads that the listener has got since, valid until the next call.
  virtual std::vector<Bytes> receive(Duration patience) = 0;

  PortNames port;
  Gid group;  // an MGID, or a UDP feed's IP group
  uint16_t mlid = 0;
  uint32_t qkey = 0;
  uint32_t listener = 0;  // its QPN, or its UDP port
};

struct Round {
  uint32_t sent = 0;
  uint32_t heard = 0;
  uint32_t heard_again = 0;
  uint32_t captured = 0;

  bool undisturbed() const { return heard == sent && heard_again == 0; }
};

// Sends that many messages, and counts them at the listener and in `capture`, which may be null.
Round run_round(TestFeed& feed, Source* capture, uint32_t messages);

// Joins the first group of the options on their RDMA port. The verbs module exports OpenRdmaFeed.
std::unique_ptr<TestFeed> open_rdma_feed(const SourceOptions& options);
using OpenRdmaFeed = void(const SourceOptions& options, std::unique_ptr<TestFeed>& opened);

// Moves the process, which must have one thread, into a network namespace of its own, and brings `lo` up.
void leave_the_hosts_network();
// On `lo`. Beside the listener is a socket that never reads, so that the kernel has something to drop.
std::unique_ptr<TestFeed> open_udp_feed(const Gid& group);

// Opens the source of that --backend on the feed's port. Unless it `follows` programs, it is told the group.
std::unique_ptr<Source> open_source_on(const TestFeed& feed, std::string_view backend, SourceOptions options,
                                       bool follows = false);

}  // namespace mcscope::capture
