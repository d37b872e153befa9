#include "capture/taps/host/rdma/datagram_qps.hpp"

#include "base/error.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

// Dumps take at most a fiftieth of the time.
constexpr int kPausePerDump = 49;
constexpr uint8_t kReadyToReceive = 2;

}  // namespace

std::map<uint32_t, wire::HostQp> DatagramQps::read(const std::optional<std::set<uint32_t>>& announced) {
  for (const uint32_t qpn : announced.value_or(std::set<uint32_t>{})) watched_.try_emplace(qpn);
  const size_t before = watched_.size();
  // A long dump would make a QP that is being set up seem to stay unready.
  const bool setting_up = ask_by_number() && next_dump_ != 0;
  // Where one has gone and the counts are the same, another has come.
  if (!announced) dump_due_ |= watched_.size() != before || counts() != counts_;
  if (dump_due_ && !setting_up && steady_clock() >= next_dump_) dump();
  if (!dump_failure_.empty()) throw Error(dump_failure_);

  std::map<uint32_t, wire::HostQp> qps;
  for (const auto& [qpn, watched] : watched_) {
    if (watched.qp) qps[qpn] = *watched.qp;
  }
  return qps;
}

bool DatagramQps::ask_by_number() {
  using Kind = RdmaResources::QpAnswer::Kind;
  bool setting_up = false;
  for (auto entry = watched_.begin(); entry != watched_.end();) {
    Watched& watched = entry->second;
    const auto [kind, qp] = resources_.find_qp(entry->first);
    if (kind == Kind::datagram) {
      setting_up |= qp.state < kReadyToReceive && (!watched.qp || watched.qp->state != qp.state);
      watched = {qp};
    } else if (kind == Kind::portless) {
      if (watched.qp && watched.qp->port != 0) watched = {};  // a new one has its number
      // Most leave RESET at once.
      dump_due_ |= !watched.qp && ++watched.vain_questions == 2;
    } else if (kind == Kind::other || watched.qp || watched.vain_questions++ != 0) {
      // A QP is announced a moment before the kernel lists it, so a new number is asked for twice.
      entry = watched_.erase(entry);
      continue;
    }
    ++entry;
  }
  return setting_up;
}

void DatagramQps::dump() {
  const Duration began = steady_clock();
  try {
    counts_ = counts();
    for (const auto& [qpn, qp] : resources_.dump_qps()) watched_[qpn] = {qp};
    // The kernel resumes a dump by position, so it skips a QP for each that goes meanwhile.
    dump_due_ = counts()["qp"] < counts_["qp"];
    dump_failure_.clear();
  } catch (const Error& error) {
    dump_failure_ = error.what();
  }
  const Duration ended = steady_clock();
  next_dump_ = ended + kPausePerDump * (ended - began);
}

std::map<std::string, uint64_t> DatagramQps::counts() {
  std::map<std::string, uint64_t> all = resources_.counts();
  all.erase("mr");  // these come and go all the time, without any QP
  return all;
}

}  // namespace mcscope::capture
