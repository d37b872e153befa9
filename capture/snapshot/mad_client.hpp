// Every MAD of a snapshot passes through here: only questions, paced, with time-outs, and recorded.
#pragma once

#include <infiniband/mad.h>

#include <chrono>
#include <map>
#include <memory>

#include "capture/snapshot/snapshot.hpp"
#include "capture/taps/umad_port.hpp"

namespace mcscope::capture {

// Thrown when SnapshotOptions::interruption says to stop.
struct Interrupted {
  std::string reason;
};

struct SaTable {
  enum class Result : uint8_t { whole, cut, refused, silent };

  Result result = Result::silent;
  uint16_t status = 0;
  std::vector<Buffer> records;

  bool whole() const { return result == Result::whole; }
};

// Finds the port as libibumad does. Throws Error.
std::shared_ptr<const umad_port_t> umad_port(const SnapshotPort& wanted);

class MadClient {
 public:
  MadClient(const SnapshotOptions& options, Recorder& recorder, SnapshotSummary& summary);
  MadClient(const MadClient&) = delete;
  MadClient& operator=(const MadClient&) = delete;
  ~MadClient();

  // The attribute's bytes; nothing after silence or a refusal.
  std::optional<Buffer> subnet_get(ib_portid_t target, unsigned attribute, unsigned modifier = 0);
  std::optional<Buffer> counters_get(uint16_t lid, unsigned attribute, uint8_t port);
  SaTable table(unsigned attribute, uint64_t mask, Bytes record, uint64_t key = 0);
  // What shows that no subnet manager serves joins; empty if its SA answers. The question needs no key.
  std::string sm_absence();

  void pause(Duration duration);
  void stop_if_interrupted() const;
  // Throws Error, with a hint, if this user cannot send MADs.
  void check_access() const;

  int timeout_ms() const { return static_cast<int>(options_.timeout / kMillisecond); }
  uint16_t sm_lid() const { return static_cast<uint16_t>(port_->sm_lid); }
  const UmadPort& local() const { return local_; }
  // Requests that were handed back unanswered, and replies with an error status.
  uint64_t failures() const { return failures_; }
  void count_failure() { ++failures_; }

  // As umad_send() and umad_recv().
  int send(int port, int agent, void* buffer, int length, int timeout_ms, int retries);
  int receive(int port, void* buffer, int* length, int timeout_ms);

 private:
  using Clock = std::chrono::steady_clock;

  int open_port() const;
  int agent_for(int management_class);
  ib_portid_t general_service(uint16_t lid) const;
  // The whole reply, whatever its status.
  std::optional<Buffer> exchange(ib_rpc_t request, ib_portid_t target, Bytes data, uint64_t sa_key = 0);
  std::optional<Buffer> await(uint32_t transaction, int patience_ms);
  void record(void* buffer, int length, wire::Direction direction);

  const SnapshotOptions& options_;
  Recorder& recorder_;
  SnapshotSummary& summary_;
  std::shared_ptr<const umad_port_t> port_;
  UmadPort local_;
  decltype(&umad_send) real_send_;
  decltype(&umad_recv) real_receive_;
  int descriptor_ = -1;
  std::map<int, int> agents_;
  Clock::time_point next_send_;
  uint64_t failures_ = 0;
};

}  // namespace mcscope::capture
