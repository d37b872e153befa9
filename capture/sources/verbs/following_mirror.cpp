// --backend mirror without --group: it attaches to whatever the programs of this host attach to, and joins
// nothing.
#include <fmt/core.h>

#include <cstdio>

#include "base/text.hpp"
#include "capture/sources/verbs/attachment_watch.hpp"
#include "capture/sources/verbs/mirror_qp.hpp"
#include "capture/sources/verbs/sources.hpp"
#include "wire/events/mirror.hpp"

namespace mcscope::capture::verbs {
namespace {

class FollowingMirror : public Source {
 public:
  FollowingMirror(const Port& port, const SourceOptions& options)
      : port_(port), ring_bytes_(options.buffer_size), watch_(port) {
    qp_for({.qkey = RDMA_UDP_QKEY});  // made now, because most programs will need it and making one is slow
    follow();
  }

  SourceInfo info() const override {
    SourceInfo info = mirror_info(port_, *qps_.front().qp);
    info.notes.push_back(
        fmt::format("it follows the groups that programs attach to on this port, and joins none; so far {}",
                    first_groups_.empty() ? "there is none" : listed(first_groups_)));
    return info;
  }

  void enter_thread(uint32_t /*queue*/) override { move_near(port_); }

  // Each QP takes its turn, and only the first can wake us.
  std::span<const Received> receive(uint32_t /*queue*/) override {
    if (watch_.has_news()) [[unlikely]]
      follow();
    if (qps_.size() == 1) return qps_.front().qp->receive();
    for (size_t tried = 0; tried < qps_.size(); ++tried) {
      turn_ = (turn_ + 1) % qps_.size();
      if (const auto burst = qps_[turn_].qp->receive(0); !burst.empty()) return burst;
    }
    return qps_.front().qp->receive(kMillisecond);
  }

  SourceStatus status(Recorder& recorder) override {
    for (const auto& [time, change] : changes_) recorder.record(time, change);
    changes_.clear();
    if (repeat_.exchange(false)) {
      const Time now = wall_clock();
      for (const auto& [group, since] : attached_)
        recorder.record(now, wire::MirrorGroup{.mgid = group.mgid, .qkey = group.qkey, .age = now - since});
    }
    SourceStatus all = qps_.front().qp->receiver().status(recorder);
    for (const KeyedQp& other : std::span(qps_).subspan(1)) {
      const SourceStatus own = other.qp->receiver().status(recorder);
      all.dropped += own.dropped;
      all.dropped_since = std::max(all.dropped_since, own.dropped_since);
    }
    return all;
  }

  void repeat_state() override { repeat_ = true; }

 private:
  // A QP has one Q_Key and one P_Key.
  struct KeyedQp {
    uint32_t qkey;
    uint16_t pkey_index;
    std::unique_ptr<MirrorQp> qp;
  };

  MirrorQp& qp_for(const AttachedGroup& group) {
    for (const KeyedQp& keyed : qps_) {
      if (keyed.qkey == group.qkey && keyed.pkey_index == group.pkey_index) return *keyed.qp;
    }
    qps_.push_back(
        {group.qkey, group.pkey_index,
         std::make_unique<MirrorQp>(port_, group.qkey, pkey_at(port_, group.pkey_index), ring_bytes_)});
    return *qps_.back().qp;
  }

  void follow() {
    const AttachmentWatch::Listing listing = watch_.take();
    std::erase_if(attached_, [&](const auto& entry) {
      const AttachedGroup& group = entry.first;
      if (listing.groups.contains(group)) return false;
      const Time now = wall_clock();
      qp_for(group).detach({group.mgid, group.mlid});
      changes_.push_back(
          {now, {.attached = false, .mgid = group.mgid, .qkey = group.qkey, .age = now - listed_}});
      return true;
    });
    std::erase_if(refused_, [&](const AttachedGroup& group) { return !listing.groups.contains(group); });
    for (const AttachedGroup& group : listing.groups) {
      if (!attached_.contains(group) && !refused_.contains(group)) attach(group);
    }
    listed_ = listing.began;
  }

  void attach(const AttachedGroup& group) {
    try {
      qp_for(group).attach({group.mgid, group.mlid});
    } catch (const Error& error) {
      refused_.insert(group);
      std::fprintf(stderr, "\rWarning: not mirroring %s: %s\n", group_text(group.mgid).c_str(), error.what());
      return;
    }
    const Time now = wall_clock();
    attached_[group] = now;
    changes_.push_back({now, {.mgid = group.mgid, .qkey = group.qkey}});
    if (listed_ == 0) first_groups_.push_back(group_text(group.mgid));
  }

  const Port port_;
  const size_t ring_bytes_;
  AttachmentWatch watch_;
  std::vector<KeyedQp> qps_;
  size_t turn_ = 0;
  std::map<AttachedGroup, Time> attached_;  // since when
  std::set<AttachedGroup> refused_;
  Time listed_ = 0;  // when the last listing began
  std::vector<std::string> first_groups_;
  std::vector<std::pair<Time, wire::MirrorGroup>> changes_;  // not yet recorded
  std::atomic<bool> repeat_ = false;
};

}  // namespace

std::unique_ptr<Source> open_following_mirror(const Port& port, const SourceOptions& options) {
  try {
    return std::make_unique<FollowingMirror>(port, options);
  } catch (const Error& error) {
    throw Error(
        fmt::format("cannot follow the programs' groups, so name each with --group: {}", error.what()));
  }
}

}  // namespace mcscope::capture::verbs
