// Reads the records of `mcscope run` and of the kernel's probes and tables into a HostState.
#pragma once

#include <set>

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/host/state/host.hpp"
#include "wire/events/host.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer::host {

// A time in which the kernel listed a group as joined.
struct ListedGroup {
  PointId point = 0;
  uint32_t recording = 0;
  Gid group;
  Membership membership;
};

// What is needed only until the memberships and obstacles are known.
struct KernelFacts {
  std::vector<ListedGroup> groups;
  std::map<PointId, IntervalSet> ip_lists_watched;
  std::map<PointId, Evidence> ip_lists_seen;
  std::set<uint32_t> attaches_probed;                      // recordings
  std::set<std::tuple<PointId, uint32_t, Gid>> addressed;  // pids that made an address handle for a group
};

class Records {
 public:
  Records(const Analysis& analysis, HostState& state) : analysis_(analysis), state_(state) {}

  const std::vector<AddressClaim>& claims() const { return claims_; }

  void observe(const Observation& seen);
  // Ends what is still open, and drops the kernel's view of what a program's tap saw better.
  KernelFacts finish();

 private:
  using OfProcess = std::tuple<uint32_t, uint32_t, uint32_t>;  // recording, pid, number
  using OfDevice = std::tuple<PointId, std::string, uint32_t>;
  struct Recording {
    PointId point = 0;
    bool program = false;
    bool probed = false;                                      // the attach tap has been active
    std::map<std::string_view, Noted<std::string>> failures;  // the first of each tap, with its reason
    Interval when;
    std::map<wire::HostTable, Noted<Duration>> listed;
    std::map<std::string, CounterRise> counters;
  };
  // How many QPs each group has.
  struct DeviceUse {
    std::map<Gid, uint32_t> groups;
    uint32_t attachments = 0;
  };

  // program_records.cpp
  void observe_program(const Observation& seen);
  void end_process(const Observation& seen, uint32_t pid, Time time);
  void take(const Observation& seen, const wire::QpCreate& created);
  void take(const Observation& seen, const wire::ProgramJoin& step);
  void take(const Observation& seen, const wire::ReceiveQueue& totals);
  void take(const Observation& seen, QpState& qp, const wire::QpModify& change);
  void take(const Observation& seen, QpState& qp, const wire::ProgramAttach& call);
  void take(const Observation& seen, QpState& qp, const wire::FlowRule& rule);
  void take(const Observation& seen, QpState& qp, const wire::FailedCompletions& failures);
  void take(const Observation& seen, QpState& qp, const wire::OversizeSends& sends);
  void take(const Observation& seen, QpState& qp, const wire::QpHidden& hidden);
  void take(const Observation& seen, QpState& qp, const wire::QpDestroy& gone);
  template <class Record>
  void take_for_qp(const Observation& seen);

  // records.cpp
  void observe_kernel(const Observation& seen);
  QpState& kernel_qp(const Observation& seen, const std::string& device, uint32_t qpn, uint32_t pid,
                     Time since);
  void take(const Observation& seen, const wire::TapStatus& status);
  void take(const Observation& seen, const wire::QpAttach& call);
  void take(const Observation& seen, const wire::HostQp& listed);
  void take(const Observation& seen, const wire::CmJoin& call);
  void take(const Observation& seen, const wire::CmId& id);
  void take(const Observation& seen, const wire::HostGroup& entry);
  void take(const Observation& seen, const wire::RdmaCounter& reading);

  void attach(QpState& qp, const Attachment& attachment);
  void refuse(QpState& qp, RefusedAttach refusal);
  void detach(QpState& qp, Attachment& attachment, Time time);
  void detach(const Observation& seen, QpState& qp, const Gid& mgid, Time time);
  void destroy(QpState& qp, Time time);
  // `age` before the record, by its own host's clock.
  Time before(const Observation& seen, Duration age) const;
  Time end_of(uint32_t recording) const;
  // When the first of these taps failed, or kForever.
  Time working_until(uint32_t recording, std::initializer_list<std::string_view> taps) const;
  void drop_doubles();
  void mark_agents();

  const Analysis& analysis_;
  HostState& state_;
  std::vector<AddressClaim> claims_;
  KernelFacts facts_;
  std::set<PointId> sniffed_;
  std::set<std::pair<PointId, uint32_t>> agent_pids_;
  FrameRef current_;
  std::map<uint32_t, Recording> recordings_;
  std::map<std::pair<uint32_t, uint32_t>, std::string> names_;
  std::map<OfProcess, size_t> tapped_qps_, queues_, tapped_joins_;
  std::map<OfDevice, size_t> kernel_qps_, resolved_;
  std::multimap<OfDevice, size_t> kernel_joins_;
  std::map<std::tuple<PointId, std::string, Gid>, size_t> listed_groups_;
  std::map<std::pair<PointId, std::string>, wire::RdmaPort> ports_;
  std::map<std::tuple<PointId, std::string, bool>, DeviceUse> uses_;  // the tap's and the kernel's
};

}  // namespace mcscope::analyzer::host
