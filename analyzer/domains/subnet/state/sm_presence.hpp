// Tells the times in which no subnet manager served the ports.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "wire/events/host.hpp"

namespace mcscope::analyzer {

class SmPresence {
 public:
  explicit SmPresence(SubnetState& fabric) : fabric_(fabric) {}

  void observe_sa(const Observation& seen, const wire::mad::Header& header);
  void observe_smp(const Observation& seen, const wire::mad::Header& header);
  void observe_port(const Observation& seen, const wire::RdmaPort& port);
  // Call it once the transactions are settled.
  void finish();

 private:
  // One recording's own ports.
  struct Ports {
    std::optional<Unserved> waiting;  // the link is up, and no SM has activated it
    bool ever_active = false;
    std::string device;  // of the one that waits
    uint8_t number = 0;
  };

  void stop_waiting(Ports& ports, Time time);
  bool only_leaves_went_unanswered() const;

  SubnetState& fabric_;
  Time last_answer_ = kAlways;
  Time last_activity_ = kAlways;     // any answer of the SA, or any SMP that may be the SM's
  std::map<uint32_t, Ports> ports_;  // by recording
};

}  // namespace mcscope::analyzer
