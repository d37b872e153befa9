#include "analyzer/domains/subnet/state/sm_presence.hpp"

namespace mcscope::analyzer {
namespace {

// An SM activates a new link at its next sweep at the latest, and OpenSM sweeps every 10 s.
constexpr Duration kSlowestActivation = 15 * kSecond;

}  // namespace

void SmPresence::observe_sa(const Observation& seen, const wire::mad::Header& header) {
  namespace mad = wire::mad;
  constexpr std::array<uint16_t, 3> kAlwaysServed{0x01 /* ClassPortInfo */, mad::McMember::kAttribute,
                                                  mad::PathRecord::kAttribute};
  if (header.is_response() && header.status != mad::status::kUnsupported) last_activity_ = seen.time;
  if (!header.is_response() || std::ranges::count(kAlwaysServed, header.attribute) == 0) return;
  auto& absences = fabric_.sm_absences;
  const bool absent = !absences.empty() && absences.back().to == kForever;
  if (header.status != mad::status::kUnsupported) {
    if (absent) absences.back().to = seen.time;
    last_answer_ = seen.time;
    return;
  }
  // Every SA serves these, so the answer is from the kernel of a port on which nothing listens.
  if (absent) return;
  absences.push_back({std::max(last_answer_, seen.time - 60 * kSecond), kForever});
  fabric_.unserved.push_back({.point = seen.point, .when = {seen.time, seen.time}, .at = seen.at});
}

void SmPresence::observe_smp(const Observation& seen, const wire::mad::Header& header) {
  if (!header.is_response()) last_activity_ = seen.time;
}

void SmPresence::observe_port(const Observation& seen, const wire::RdmaPort& port) {
  const auto state = static_cast<wire::mad::PortState>(port.state);
  Ports& ports = ports_[seen.recording];
  const bool waits = port.present && !port.ethernet && state == wire::mad::PortState::init;
  if (ports.waiting && !waits && port.device == ports.device && port.port == ports.number)
    stop_waiting(ports, seen.time);
  ports.ever_active = ports.ever_active || state == wire::mad::PortState::active;
  if (!waits || ports.waiting) return;
  ports.waiting = {
      .point = seen.point, .when = {seen.time, kForever}, .at = seen.at, .never_activated = true};
  ports.device = port.device;
  ports.number = port.port;
}

void SmPresence::stop_waiting(Ports& ports, Time time) {
  if (auto waiting = std::exchange(ports.waiting, {});
      waiting && time - waiting->when.from >= kSlowestActivation) {
    waiting->when.to = time;
    fabric_.unserved.push_back(*waiting);
  }
}

// For a dead SM, its host's kernel answers a Get or a Set and drops a Delete. So a leave that meets silence
// at the SM's own port is all that shows of one while nobody joins. A join that does shows an SM that hangs.
bool SmPresence::only_leaves_went_unanswered() const {
  bool leaves = false;
  for (const Transaction& transaction : fabric_.transactions) {
    if (transaction.sm_status || transaction.join.time < last_activity_) continue;
    for (const Transaction::Sighting& seen : transaction.sightings) {
      if (!fabric_.points.at(seen.point).at_sm) continue;
      if (!transaction.join.leave) return false;
      leaves = leaves || seen.last_request - seen.first_request >= kSecond;
    }
  }
  return leaves;
}

// A host's spare port may wait for ever, so it counts only where the recording knows no port that works.
void SmPresence::finish() {
  if (auto& absences = fabric_.sm_absences; only_leaves_went_unanswered()) {
    if (absences.empty() || absences.back().to != kForever) absences.push_back({last_activity_, kForever});
    absences.back().from = std::min(absences.back().from, last_activity_);
  }
  for (const auto& [recording, ports] : ports_) {
    if (ports.waiting && !ports.ever_active) fabric_.unserved.push_back(*ports.waiting);
  }
}

}  // namespace mcscope::analyzer
