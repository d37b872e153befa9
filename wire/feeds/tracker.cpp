#include "wire/feeds/tracker.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace mcscope::wire::feeds {
namespace {

// A sender that goes back to a number this low has started again; its first packets may have been lost.
constexpr uint64_t kNearStart = 16;
constexpr uint64_t kFirstMoments = 1024;
// RFC 3550's bound for a step that is believed as it stands.
constexpr int64_t kRtpDropout = 3000;

uint32_t rtp_ticks(const Datagram& datagram) { return be32(&datagram.held[4]); }

}  // namespace

void Tracker::preview(const Datagram& datagram) {
  if (protocol_->counting != Counting::heaps || !protocol_->fits(datagram)) return;
  if (const auto part = heap_part(datagram); part && !part->controls) heaps_.preview(*part);
}

Step Tracker::follow(const Datagram& datagram, Time time, uint32_t content) {
  const Reading reading = protocol_->read(datagram);
  ++tally_.packets;
  // Only a protocol whose packets have numbers gets past the test of the length.
  if (reading.role != Role::data || reading.number != next_ || reading.session != tally_.session ||
      datagram.length > longest_single_ || !started_ || tally_.ended || after_cut_) [[unlikely]]
    return follow_unusual(datagram, reading, time, content);
  ++tally_.data;
  ++tally_.in_order;
  tally_.most_in_packet = std::max(tally_.most_in_packet, reading.count);
  last_content_ = content;
  run_numbers_ += reading.count;
  advance(datagram, reading, reading.number + reading.count, time);
  return {.count = reading.count, .number = reading.number, .sent = reading.sent};
}

inline void Tracker::advance(const Datagram& datagram, const Reading& reading, uint64_t next, Time time) {
  next_ = next & ((uint64_t{1} << bits_) - 1);
  top_sent_ = reading.sent;
  top_time_ = time;
  if (protocol_->counting != Counting::rtp) return;
  const int64_t ticks = static_cast<int32_t>(rtp_ticks(datagram) - top_ticks_);
  run_ticks_ += ticks;
  const bool wild = std::abs(ticks) >= 1 << 23;
  run_travel_ += wild ? 0 : std::abs(ticks);
  tick_steps_ += ticks != 0 && !wild;
  wild_ticks_ += wild;
  top_ticks_ = rtp_ticks(datagram);
}

[[gnu::noinline]] Step Tracker::follow_unusual(const Datagram& datagram, const Reading& read, Time time,
                                               uint32_t content) {
  Reading reading = read;
  if (protocol_->shares_numbers()) {
    const bool may_be_data = reading.role == Role::data || reading.role == Role::foreign;
    if (may_be_data && datagram.length > longest_single_ && !unmerge(datagram, reading) &&
        reading.role == Role::data)
      longest_single_ = datagram.length;
  } else if (reading.role == Role::data && protocol_->counting == Counting::continuity) {
    number_by_counters(datagram, reading, time, content);
  } else if (reading.role == Role::data) {
    number_by_heaps(datagram, reading);
  }
  // Any text has something where the number would be.
  constexpr int64_t kFar = 1 << 16;
  if (reading.role <= Role::end && started_ && protocol_->shares_numbers() &&
      (distance(next_, reading.number) > kFar || distance(next_, reading.number) < -kFar) &&
      !protocol_->fits(datagram))
    reading.role = Role::foreign;
  const bool numbered = reading.role <= Role::end;
  if (numbered && started_ && reading.session != tally_.session && reading.session == old_session_) {
    ++tally_.returns;
    reading.role = reading.role <= Role::reset ? Role::unsequenced : Role::control;
  }
  // iperf goes on counting while it repeats its last word.
  if (reading.role == Role::end && tally_.ended && !protocol_->count) reading.role = Role::control;
  if (reading.role <= Role::end) return place(datagram, reading, time, content);
  tally_.unsequenced += reading.role == Role::unsequenced;
  tally_.foreign += reading.role == Role::foreign;
  tally_.cut += reading.role == Role::cut;
  after_cut_ |= reading.role == Role::cut;
  return {.kind = reading.role == Role::control ? Step::Kind::control : Step::Kind::outside,
          .number = next_ - 1};
}

Step Tracker::place(const Datagram& datagram, const Reading& reading, Time time, uint32_t content) {
  const bool data = reading.role <= Role::reset;
  Step step{.count = reading.count, .number = reading.number, .sent = reading.sent};
  if (data) {
    ++tally_.data;
    tally_.most_in_packet = std::max(tally_.most_in_packet, reading.count);
  } else {
    ++tally_.announcements;
    step = {.kind = Step::Kind::announcement, .count = 0, .number = reading.number - 1};
  }
  if (reading.role == Role::repair) {
    if (!started_) tally_.first_session = tally_.session = reading.session;
    tally_.skipped -= std::min<uint64_t>(tally_.skipped, reading.count);
    ++tally_.repairs;
    step.kind = Step::Kind::repair;
    return step;
  }
  const bool copy = std::exchange(last_content_, content) == content;
  const bool hidden = std::exchange(after_cut_, false) && distance(next_, reading.number) > 0;
  if (!started_ || hidden || reading.session != tally_.session)
    return begin_run(datagram, reading, step, time);

  int64_t gap = distance(next_, reading.number);
  // A long outage hardly ends at the very first numbers.
  const bool wraps = gap >= 0 && gap < (reading.number <= kNearStart ? 1 << 12 : 1 << 24);
  const bool near_start =
      reading.number <= kNearStart || (reading.number <= kFirstMoments && reading.number * 2 < next_);
  const bool again = reading.role == Role::reset || (near_start && reading.number < next_ && !wraps);
  if (again && gap != 0 && protocol_->sent.whole && reading.sent > top_sent_)
    return begin_run(datagram, reading, step, time);
  if (protocol_->counting == Counting::rtp && gap != 0) {
    const std::optional<int64_t> true_gap = rtp_gap(datagram, gap, time);
    if (!true_gap) return begin_run(datagram, reading, step, time);
    gap = *true_gap;
  }
  if (gap > INT32_MAX || gap < INT32_MIN) return begin_run(datagram, reading, step, time);

  if (gap < 0) {
    tally_.disorder += tally_.data == 0;
    if (!data) return step;
    if (!copy) tally_.skipped -= std::min<uint64_t>(tally_.skipped, reading.count);
    tally_.disorder += !copy && distance(behind_, reading.number) != 0;
    behind_ = reading.number + step.count;
    if (gap + step.count <= 0) return step;
  } else {
    step.skipped = gap;
    tally_.skipped += gap;
    tally_.gaps += gap != 0;
    tally_.in_order += gap == 0 && data;
  }
  tally_.ended = reading.role == Role::end || (tally_.ended && !data);
  run_numbers_ += gap + step.count;
  advance(datagram, reading, reading.number + step.count, time);
  return step;
}

Step Tracker::begin_run(const Datagram& datagram, const Reading& reading, Step step, Time time) {
  if (started_) {
    had_media_clock_ = has_media_clock();
    ++tally_.new_runs;
    if (reading.session != tally_.session) old_session_ = tally_.session;
    step.new_run = true;
    step.from_one =
        protocol_->starts_at_one && tally_.cut == 0 && reading.number > 1 && reading.number <= kFirstMoments;
    if (step.from_one) tally_.skipped += step.skipped = reading.number - 1;
  } else {
    tally_.first_session = reading.session;
  }
  started_ = true;
  tally_.session = reading.session;
  tally_.ended = reading.role == Role::end;
  advance(datagram, reading, reading.number + step.count, time);
  run_start_ = time;
  run_numbers_ = run_ticks_ = run_travel_ = 0;
  tick_steps_ = wild_ticks_ = 0;
  return step;
}

// The 16-bit number wraps in a fraction of a second at video rates. The media timestamp and the capture's
// clock each say how many packets were due meanwhile. Nothing if the sender chose a new number.
std::optional<int64_t> Tracker::rtp_gap(const Datagram& datagram, int64_t gap, Time time) const {
  constexpr double kWrap = 65'536;
  const auto ticks = static_cast<double>(static_cast<int32_t>(rtp_ticks(datagram) - top_ticks_));
  const auto numbers = static_cast<double>(run_numbers_);
  const bool far = std::abs(gap) > kRtpDropout;
  if (run_numbers_ == 0 || top_time_ <= run_start_) return far ? std::nullopt : std::optional(gap);
  const double by_clock =
      static_cast<double>(time - top_time_) * numbers / static_cast<double>(top_time_ - run_start_);
  const double by_ticks = run_ticks_ > 0 ? ticks * numbers / static_cast<double>(run_ticks_) : by_clock;
  const auto forward = static_cast<double>(gap & 0xffff);
  const double nearest = forward + kWrap * std::max(0.0, std::round((by_ticks - forward) / kWrap));
  // Video stamps a whole frame alike, and the rates come from a limited number of frames.
  const double slack = std::min(nearest / 8 + 2, kWrap / 4);
  const bool agrees =
      std::abs(nearest - by_ticks) <= slack && by_clock > by_ticks / 2 && by_clock < by_ticks * 2;
  if (agrees && nearest < INT32_MAX) return static_cast<int64_t>(nearest);
  if (!far) return gap;
  // At a varying rate, the least count that fits is the one that is sure.
  if (ticks >= 0 && by_clock > forward / 4 && by_ticks > forward / 4 && by_ticks < by_clock * 16)
    return gap & 0xffff;
  const bool old_copy = gap < 0 && ticks <= 0 && -by_ticks < kWrap;
  return old_copy ? std::optional(gap) : std::nullopt;
}

void Tracker::number_by_counters(const Datagram& datagram, Reading& reading, Time time, uint32_t content) {
  constexpr size_t kRemembered = 8;
  for (size_t at = 0; at + 4 <= datagram.held.size(); at += kTsPacketSize)
    content = std::rotl(content, 5) ^ load<uint32_t>(&datagram.held[at]);
  if (!counters_.continues(datagram)) {
    if (const auto original = std::ranges::find(recent_, content, &Recent::content);
        original != recent_.end()) {
      reading.number = original->number;
      return;
    }
  }
  const std::optional<uint32_t> skipped = counters_.skipped_by(datagram);
  reading.number = (started_ ? next_ : 1) + skipped.value_or(0);
  uncounted_ += !skipped;
  outages_.add(datagram, time, skipped.value_or(0) != 0);
  recent_.resize(kRemembered);
  recent_[tally_.packets % kRemembered] = {content, reading.number};
}

void Tracker::number_by_heaps(const Datagram& datagram, Reading& reading) {
  const std::optional<HeapPart> part = heap_part(datagram);
  if (!part) {
    reading.role = datagram.whole() ? Role::foreign : Role::cut;
  } else if (part->controls) {
    reading.role = Role::control;
    tally_.ended = part->stops;
    heaps_.forget();
  } else if (const std::optional<int64_t> step = heaps_.step_to(*part)) {
    reading.number = (started_ ? next_ - 1 : 0) + *step;
    constexpr size_t kMostKept = 256;
    if (*step > 1 && heap_gaps_.size() < kMostKept)
      heap_gaps_.push_back({next_, reading.number - 1, heaps_.skipped()});
  } else {
    ++patternless_;
    reading.number = next_;
  }
}

// Segmentation and receive offloads hand a capture several datagrams of one size as a single one.
bool Tracker::unmerge(const Datagram& datagram, Reading& reading) {
  const auto count_at = [&](uint32_t size) -> std::optional<Reading> {
    std::optional<Reading> all;
    for (uint32_t at = 0; at < datagram.length; at += size) {
      const uint32_t length = std::min(size, datagram.length - at);
      const Reading part = protocol_->read({datagram.held.subspan(at, length), length, datagram.port});
      if (part.role != Role::data) return std::nullopt;
      if (!all) {
        all = part;
      } else if (part.session == all->session && distance(all->number + all->count, part.number) == 0) {
        all->count += part.count;
      } else {
        return std::nullopt;
      }
    }
    return all;
  };
  // A short number with nothing beside it turns up in any payload.
  const bool telling = protocol_->refine != nullptr || bits_ >= 32;
  if (!datagram.whole() || !telling || (reading.role == Role::foreign && tally_.foreign > tally_.data + 16))
    return false;
  std::optional<Reading> all =
      segment_ != 0 && segment_ < datagram.length ? count_at(segment_) : std::nullopt;
  for (uint32_t size = protocol_->header + 1; !all && size + protocol_->header <= datagram.length; ++size) {
    // Without a header to check, only a size that the stream has had is tried.
    if (protocol_->refine == nullptr && size != longest_single_) continue;
    if ((all = count_at(size))) segment_ = size;
  }
  if (!all) return false;
  reading = *all;
  ++tally_.merged;
  return true;
}

// A counter that happens to start as RTP does is followed by constants, by another counter or by a time of
// day.
bool Tracker::has_media_clock() const {
  if (had_media_clock_) return true;
  const auto seconds = static_cast<double>(top_time_ - run_start_) / kSecond;
  if (tick_steps_ < 2) return false;
  if (run_ticks_ <= 0 || run_ticks_ == run_numbers_ || run_ticks_ == static_cast<int64_t>(tally_.data) - 1)
    return false;
  // Video that is sent out of display order goes back a little.
  if (run_travel_ > 6 * run_ticks_ || wild_ticks_ * 16 > tally_.data) return false;
  const double rate = static_cast<double>(run_ticks_) / seconds;
  const auto near = [&](double unit) { return std::abs(rate / unit - 1) < 0.05; };
  // The fastest media clock has 27 MHz.
  return rate > 1500 && rate < 3e7 && !near(1e6) && !near(1e7);
}

bool Tracker::counts_up() const {
  const uint64_t odd =
      tally_.disorder + tally_.new_runs + (protocol_->refine == nullptr ? 0 : tally_.foreign);
  const bool stands_still = tally_.in_order + tally_.gaps + tally_.new_runs == 0 && tally_.data > 2;
  const bool leaps = protocol_->refine == nullptr && tally_.gaps > 3 * tally_.in_order + 1 &&
                     tally_.skipped / tally_.gaps > uint64_t{100} * tally_.most_in_packet;
  return odd * 5 <= tally_.packets * 2 && (!stands_still || protocol_->many_ports) && !leaps &&
         tally_.returns <= 2 + tally_.packets / 1000 && patternless_ == 0;
}

bool Tracker::convincing() const {
  constexpr uint64_t kEnough = 7;
  if (!counts_up() || tally_.foreign * 4 > tally_.packets) return false;
  if (protocol_->many_ports) return tally_.data + tally_.announcements != 0;
  const uint64_t in_order = tally_.in_order - std::min(tally_.in_order, uncounted_);
  if (protocol_->weak) {
    if (protocol_->counting == Counting::rtp && !has_media_clock()) return false;
    // A byte that counts up passes for a continuity counter until it carries.
    if (protocol_->counting == Counting::continuity && tally_.data * tally_.most_in_packet < 24) return false;
    return in_order >= kEnough && in_order >= tally_.gaps + 2 * (tally_.disorder + tally_.new_runs);
  }
  if (tally_.data == 0)
    return tally_.announcements >= 2 && tally_.new_runs + tally_.gaps + tally_.disorder == 0;
  if (protocol_->counting == Counting::heaps) return in_order >= 2 + 2 * tally_.gaps + 8 * tally_.disorder;
  return in_order != 0 && in_order * 4 >= tally_.gaps;
}

}  // namespace mcscope::wire::feeds
