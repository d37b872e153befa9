#include "capture/taps/host/rdma/datagram_qps.hpp"

#include "base/error.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

// Repeated listings take at most a fiftieth of the time.
constexpr int kPausePerListing = 49;
// So many fit into one message of a dump. The kernel queries a QP again if it overflows a message.
constexpr uint64_t kFewQps = 256;
constexpr uint8_t kReadyToReceive = 2;

}  // namespace

std::map<uint32_t, wire::HostQp> DatagramQps::read(const std::optional<std::set<uint32_t>>& announced) {
  for (const uint32_t qpn : announced.value_or(std::set<uint32_t>{})) watched_[qpn].announced = true;
  const size_t before = watched_.size();
  // A long listing would make a QP that is being set up seem to stay unready.
  const bool setting_up = ask_by_number() && next_listing_;
  // Where one has gone and the counts are the same, another has come.
  if (!announced && (watched_.size() != before || counts() != counts_)) due_ = std::max(due_, Due::listing);
  if (due_ != Due::nothing && !setting_up && steady_clock() >= next_listing_.value_or(0)) list();
  if (!failure_.empty()) throw Error(failure_);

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
    const auto [kind, qp, pd] = resources_.find_qp(entry->first);
    watched.exists = kind != Kind::absent;
    if (kind == Kind::datagram) {
      setting_up |= qp.state < kReadyToReceive && (!watched.qp || watched.qp->state != qp.state);
      watched = {qp};
    } else if (kind == Kind::portless) {
      if (watched.qp && watched.qp->port != 0) watched.qp.reset();  // a new one has its number
      // Most leave RESET at once.
      if (watched.announced && !watched.qp && ++watched.vain_questions == 2) due_ = Due::dump;
    } else if (kind == Kind::other || !watched.announced || watched.qp || watched.vain_questions++ != 0) {
      // A QP is announced a moment before the kernel lists it, so a new number is asked for twice.
      if (kind == Kind::other && search_) search_->pass_over(entry->first, pd);
      entry = watched_.erase(entry);
      continue;
    }
    ++entry;
  }
  return setting_up;
}

void DatagramQps::list() {
  const Duration began = steady_clock();
  try {
    counts_ = counts();
    if (due_ == Due::dump || counts_["qp"] <= kFewQps || !search()) dump();
    failure_.clear();
  } catch (const Error& error) {
    failure_ = error.what();
  }
  const Duration ended = steady_clock();
  next_listing_ = ended + (next_listing_ ? kPausePerListing * (ended - began) : 0);
}

bool DatagramQps::search() {
  if (!search_) return false;
  std::set<uint32_t> followed;
  for (const auto& [qpn, watched] : watched_) {
    if (watched.exists) followed.insert(qpn);
  }
  try {
    for (const auto& [qpn, answer] : search_->find_new(followed)) {
      Watched& watched = watched_[qpn];
      if (answer.kind == RdmaResources::QpAnswer::Kind::datagram) watched = {answer.qp};
    }
  } catch (const Error&) {
    search_.reset();
    return false;
  }
  due_ = Due::nothing;
  return true;
}

void DatagramQps::dump() {
  for (const auto& [qpn, qp] : resources_.dump_qps()) watched_[qpn] = {qp};
  // The kernel resumes a dump by position, so it skips a QP for each that goes meanwhile.
  if (counts()["qp"] >= counts_["qp"]) due_ = Due::nothing;
}

std::map<std::string, uint64_t> DatagramQps::counts() {
  std::map<std::string, uint64_t> all = resources_.counts();
  all.erase("mr");  // these come and go all the time, without any QP
  return all;
}

}  // namespace mcscope::capture
