// A source of packets: DPDK, libpcap, verbs. The pipeline filters, copies and writes what it gives.
#pragma once

#include <memory>
#include <span>

#include "capture/agent/recorder.hpp"
#include "wire/events/recording.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::capture {

struct SourceOptions {
  std::string netdev;  // -i
  std::string device;  // -d, without its port
  std::optional<uint8_t> port;
  wire::GroupFilter groups;  // a source may narrow by these; the pipeline does so anyway
  bool all = false;
  uint32_t snap_length = 262144;  // a source may give more
  uint32_t queues = 1;            // wanted
  size_t buffer_size = 0;         // of the receive ring, in bytes; 0 leaves it to the source
  bool dedicated = false;         // no application uses the port
  bool promiscuous = false;
  bool busy_port = false;  // a sniffer may copy it all the same
  std::vector<int> cpus;   // for the receiving threads
  std::string dpdk_arguments;
  // For the mirror source.
  bool join = false;
  std::optional<uint32_t> qkey;
  std::optional<uint16_t> pkey;
};

// Takes -d's DEVICE[:PORT]. Throws Error.
void set_device(SourceOptions& options, std::string_view name);

struct SourceInfo {
  // Raw InfiniBand (from the LRH on) is wrapped in ERF by the pipeline.
  wire::LinkType link = wire::LinkType::ethernet;
  std::string port;  // as shown and recorded: the netdev, or DEVICE:PORT
  // The port's names on this host, where it has them. The taps and the PortAddress records follow these, so a
  // port that only mirrors other hosts' traffic leaves them empty.
  std::string netdev;
  std::string device;
  uint8_t device_port = 0;
  std::string clock = "system";
  wire::Vantage vantage = wire::Vantage::wire;
  bool counts_drops = true;
  bool sees_sent = true;
  bool sees_rdma = true;
  bool can_wait = false;  // it makes packets on demand, as from a file, so holding it up loses none
  uint32_t queues = 1;
  Duration latency = 0;            // the longest that a packet can wait before receive() can give it
  bool stamps_arrival = false;     // a packet's time is that of its arrival, not of receive()
  std::vector<std::string> notes;  // cautions for the user, which the file keeps
  // The rest of the port's bond. While one of them carries traffic, the capture counts as blind.
  std::vector<std::string> unseen_members;
};

struct Received {
  const uint8_t* bytes = nullptr;
  uint32_t held = 0;
  uint32_t wire_length = 0;
  Time time = 0;  // on the system's clock; without a stamp of the packet's own, wall_clock() of the burst
  wire::Direction direction = wire::Direction::unknown;
};

struct SourceStatus {
  uint64_t dropped = 0;  // since it was opened, on all queues
  bool link_up = true;
  // Where a source learns of drops late: the latest rise of `dropped` may have begun this early.
  std::optional<Time> dropped_since;
};

// It is receiving once it has been opened.
class Source {
 public:
  virtual ~Source() = default;

  virtual SourceInfo info() const = 0;

  // The next burst, valid until the next call for that queue. Each queue has a thread of its own. Empty means
  // that the queue is drained; before saying so it may wait for about 10 ms. Throws Error when the source has
  // ended for good, as when its device is gone: the file is then closed with that reason.
  virtual std::span<const Received> receive(uint32_t queue) = 0;

  // Called on queue 0's thread between bursts, some 20 times a second and at the end. It may also record
  // events of its own.
  virtual SourceStatus status(Recorder& recorder) = 0;

  // Asks, from any thread, that the next status() record again what holds now: a ring has begun a new file.
  virtual void repeat_state() {}

  // Called on each queue's thread before its first receive().
  virtual void enter_thread(uint32_t /*queue*/) {}
};

// What a module exports for each of its sources. Throws Error, saying why not and what would help.
using OpenSource = void(const SourceOptions& options, std::unique_ptr<Source>& opened);

struct Backend {
  std::string_view name;    // for --backend
  std::string_view module;  // see module.hpp
  const char* entry;        // its OpenSource function
  // Why `--backend auto` takes it when it opens; empty if it must be asked for by name.
  std::string_view merit;

  // Loads the module. Throws Error.
  std::unique_ptr<Source> open(const SourceOptions& options) const;
};

// In the order that `--backend auto` tries them.
std::span<const Backend> backends();

}  // namespace mcscope::capture
