#include "analyzer/domains/mirror/domain.hpp"

#include <algorithm>
#include <map>

#include "wire/events/mirror.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer {
namespace {

// A port may leave a group a little before its program's QP is detached, as when the program is killed.
constexpr Duration kLeaveBeforeDetach = 100 * kMillisecond;
// An adapter that has just been told to attach a QP may take this long to deliver to it.
constexpr Duration kAttachDelay = kMillisecond;
// What another host's first poll after the attach finds may have passed this long before.
constexpr Duration kLatestPoll = kSecond;

class MirrorDomain final : public Domain {
 public:
  explicit MirrorDomain(const Analysis& analysis) : analysis_(analysis) {}

  void observe(const Observation& seen) override {
    if (seen.event == nullptr) return;
    if (const auto start = seen.event->as<wire::CaptureStart>()) {
      if (start->vantage == wire::Vantage::mirror && start->groups.empty()) followed_[seen.point];
    } else if (const auto group = seen.event->as<wire::MirrorGroup>()) {
      note(seen, *group);
    }
  }

  // The mirror attaches only where a program has, so the port should get the group then.
  DomainFacts settle(Memberships& members) override {
    for (const auto& [point, groups] : followed_) {
      for (const auto& [mgid, periods] : groups) {
        for (const Period& period : periods) {
          Membership membership{.when = period.when};
          membership.evidence.at = period.at;
          membership.evidence.note = "the mirror finds a program attached";
          members.add(point, mgid, std::move(membership));
        }
      }
    }
    return {};
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    const Place& place = analysis_.places[message.place];
    const auto mirror = followed_.find(place.point);
    if (place.kind != PlaceKind::mirror || mirror == followed_.end()) return {};
    const auto group = mirror->second.find(message.stream.mgid);
    const Duration margin = analysis_.points[place.point].clock.uncertainty + kAttachDelay;
    const bool first_poll = is_stamped_by_polls(message.stream) && message.time < message.since + margin &&
                            message.between.to != kForever;
    const Duration lead = first_poll ? margin + kLatestPoll : margin;
    const auto watched = [&](const Period& period) {
      return message.marking.qkey.value_or(period.qkey) == period.qkey &&
             (period.when.from + lead <= message.time || period.when.from <= message.between.from) &&
             (message.time + margin <= period.when.to || message.between.to <= period.detached);
    };
    if (group != mirror->second.end() && std::ranges::any_of(group->second, watched)) return {};
    return Reason::capture_off;
  }

 private:
  struct Period {
    Interval when;  // both the mirror and a program were attached
    Time detached = kForever;
    uint32_t qkey = 0;
    FrameRef at;
  };

  bool is_stamped_by_polls(const Stream& stream) const {
    return std::ranges::none_of(stream.sightings, [&](const Stream::Sighting& sighting) {
      const PlaceKind kind = analysis_.places[sighting.place].kind;
      return kind == PlaceKind::wire || kind == PlaceKind::sending;
    });
  }

  void note(const Observation& seen, const wire::MirrorGroup& group) {
    std::vector<Period>& periods = followed_[seen.point][group.mgid];
    const auto open = std::ranges::find_if(periods, [&](const Period& period) {
      return period.detached == kForever && period.qkey == group.qkey;
    });
    const Time then = seen.time - std::clamp<Duration>(group.age, 0, std::max<Time>(seen.time, 0));
    if (group.attached && open == periods.end()) {
      periods.push_back({.when = {then, kForever}, .qkey = group.qkey, .at = seen.at});
    } else if (!group.attached && open != periods.end()) {
      open->when.to = std::max(open->when.from, then - kLeaveBeforeDetach);
      open->detached = seen.time;
    }
  }

  const Analysis& analysis_;
  std::map<PointId, std::map<Gid, std::vector<Period>>> followed_;
};

}  // namespace

const DomainType kMirrorDomain{make_domain<MirrorDomain>};

}  // namespace mcscope::analyzer
