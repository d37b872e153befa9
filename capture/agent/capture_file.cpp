#include "capture/agent/capture_file.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kProgressInterval = 500 * kMillisecond;
constexpr Duration kLeastStep = kMillisecond;

// Nothing if the thread was held up between its readings.
std::optional<Duration> read_clock_offset() {
  const Duration before = steady_clock();
  const Time now = wall_clock();
  return steady_clock() - before < kLeastStep / 4 ? std::optional(now - before) : std::nullopt;
}

Duration clock_offset() {
  for (int tries = 0; tries < 100; ++tries) {
    if (const auto offset = read_clock_offset()) return *offset;
  }
  return wall_clock() - steady_clock();
}

}  // namespace

template <class Record>
void CaptureFile::note(Time time, Record record, std::string_view comment) {
  const Buffer frame = wire::event_frame(std::move(record));
  wire::pcapng::append_packet(notes_, event_interface_, {.bytes = frame, .time = time}, comment);
}

template <class Work>
bool CaptureFile::attempt(Work work) {
  try {
    if (failure_.empty()) work();
  } catch (const Error& error) {
    failure_ = error.what();
  }
  return failure_.empty();
}

bool CaptureFile::flush() {
  const bool written = attempt([&] { output_.write(notes_); });
  notes_.clear();
  return written;
}

void CaptureFile::start(const wire::CaptureStart& start, const std::string& comment, Time time,
                        std::vector<wire::pcapng::Interface> interfaces, bool has_packets,
                        uint32_t producers) {
  start_ = start;
  comment_ = comment;
  interfaces_ = std::move(interfaces);
  event_interface_ = static_cast<uint32_t>(interfaces_.size() - 1);
  has_packets_ = has_packets;
  vouched_.assign(producers, time);
  clock_offset_ = clock_offset();
  begin_file(time);
}

void CaptureFile::begin_file(Time time) {
  began_ = progress_ = time;
  before_this_file_ = totals_;
  wire::pcapng::append_section(notes_);
  for (const auto& interface : interfaces_) wire::pcapng::append_interface(notes_, interface);
  note(time, start_, comment_);
  if (blind_until_ > time) {
    note(blind_until_, wire::CaptureDrops{.age = blind_until_ - std::max(blind_from_, time),
                                          .reason = "the previous file's drops went on"});
  }
  flush();
}

void CaptureFile::end_file(const std::string& reason) {
  const uint64_t packets = totals_.packets - before_this_file_.packets;
  const uint64_t dropped = totals_.dropped - before_this_file_.dropped;
  note(vouched(),
       wire::CaptureProgress{.packets = packets, .dropped = dropped, .final = true, .reason = reason});
  if (has_packets_) {
    wire::pcapng::append_statistics(notes_, 0,
                                    {.start = began_,
                                     .end = vouched(),
                                     .received = packets + dropped,
                                     .dropped = start_.counts_drops ? std::optional(dropped) : std::nullopt});
  }
  flush();
}

Time CaptureFile::vouched() const {
  return std::max(began_, *std::min_element(vouched_.begin(), vouched_.end()));
}

Totals CaptureFile::totals() const {
  return {totals_.packets, totals_.dropped, output_.total_size(), totals_.mads};
}

bool CaptureFile::add(Batch& batch, const Handover* handover) {
  notice_clock_step();
  const bool has_content = !batch.blocks.empty() || (handover != nullptr && handover->chunk.packets != 0);
  // The state that each file repeats could fill it alone, and must not spin the ring.
  const bool has_served =
      (has_content && totals_.packets > before_this_file_.packets) || vouched() - began_ > 60 * kSecond;
  const bool next_file = output_.full() && has_served && !ring_ended_ && step_ == 0 && failure_.empty();
  if (next_file) {
    end_file("the ring's next file follows");
    // Each file claims only the time of which it holds every packet.
    if (attempt([&] { output_.open_next(); })) begin_file(std::max(vouched(), latest_packet_));
  }
  add_records(batch);
  if (handover != nullptr) add_packets(*handover);
  if (step_ != 0 && vouched() > step_noticed_) settle_clock_step();
  if (vouched() > progress_ && steady_clock() - progress_written_ >= kProgressInterval) {
    progress_ = vouched();
    progress_written_ = steady_clock();
    note(progress_, wire::CaptureProgress{.packets = totals_.packets - before_this_file_.packets,
                                          .dropped = totals_.dropped - before_this_file_.dropped});
  }
  flush();
  return next_file;
}

void CaptureFile::add_records(Batch& batch) {
  const Duration now = steady_clock();
  for (auto& interface : batch.new_interfaces) {
    wire::pcapng::append_interface(notes_, interface);
    interfaces_.push_back(std::move(interface));
  }
  restamp(batch.blocks, now);
  append(notes_, batch.blocks);
  uint64_t dropped = 0;
  for (const auto& [stamp, drops] : batch.drops) {
    const Time time = before_step(stamp, now);
    if (blind_until_ <= std::max(latest_packet_, vouched())) blind_from_ = time - drops.age;
    blind_until_ = std::max(blind_until_, time);
    dropped += drops.count.value_or(0);
    note(time, drops);
  }
  totals_.dropped += dropped;
  if (!flush()) {
    unreported_drops_ += dropped;
  } else {
    totals_.mads += batch.mads;
    if (!has_packets_) totals_.packets += batch.mads;
  }
}

void CaptureFile::add_packets(const Handover& handover) {
  const Chunk& chunk = handover.chunk;
  restamp({chunk.begin, chunk.end}, handover.steady);
  if (!attempt([&] { output_.write({chunk.begin, chunk.end}); })) {
    totals_.dropped += chunk.packets;
    unreported_drops_ += chunk.packets;
    return;
  }
  totals_.packets += chunk.packets;
  if (chunk.packets != 0)
    latest_packet_ = std::max(latest_packet_, before_step(chunk.latest, handover.steady));
  Time& vouched = vouched_[handover.producer];
  vouched = std::max(vouched, before_step(handover.vouched, handover.steady));
}

// After the clock is set, stamps from before and after it are under way together. The file stays on the old
// time until every producer is past the step, so that a single ClockStep record divides the two.
void CaptureFile::notice_clock_step() {
  const auto offset = read_clock_offset();
  if (!offset || std::abs(*offset - clock_offset_ - step_) < kLeastStep) return;
  step_ = *offset - clock_offset_;
  step_noticed_ = steady_clock() + clock_offset_;
}

void CaptureFile::settle_clock_step() {
  note(vouched(), wire::ClockStep{.step = step_});
  for (Time& time : vouched_) time += step_;
  for (Time* time : {&began_, &latest_packet_, &progress_, &blind_from_, &blind_until_, &clock_offset_}) {
    *time += step_;
  }
  step_ = 0;
}

// A stamp is taken to be of the clock that makes it the more recent at the moment `steady`.
Time CaptureFile::before_step(Time time, Duration steady) const {
  const Duration ahead = time - (steady + clock_offset_);
  return std::abs(ahead - step_) < std::abs(ahead) ? time - step_ : time;
}

void CaptureFile::restamp(std::span<uint8_t> blocks, Duration steady) const {
  if (step_ == 0) return;
  for (size_t at = 0; at < blocks.size(); at += load<uint32_t>(&blocks[at + 4]))
    set_stamp(&blocks[at], before_step(stamp_of(blocks.subspan(at)), steady));
}

void CaptureFile::finish(const std::string& reason) {
  if (failure_.empty()) {
    if (step_ != 0) settle_clock_step();
    end_file(reason);
    attempt([&] { output_.close(); });
    return;
  }
  // Taking back the failed write has usually left room to say what became of the rest.
  const std::string failure = std::exchange(failure_, {});
  const Time now = steady_clock() + clock_offset_;
  note(now, wire::CaptureDrops{.age = now - vouched(), .count = unreported_drops_, .reason = failure});
  if (output_.has_head()) end_file(failure);
  failure_ = failure;
}

}  // namespace mcscope::capture
