#include "capture/agent/packet_ring.hpp"

#include <algorithm>
#include <numeric>

#include "capture/agent/chunk.hpp"
#include "wire/events/kept.hpp"
#include "wire/events/recording.hpp"
#include "wire/packet.hpp"
#include "wire/state_frames.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kMargin = 2 * kSecond;
constexpr Duration kLongestKept = 30 * kSecond;

Time stamp_of(Bytes block) { return static_cast<Time>(std::rotl(load<uint64_t>(&block[12]), 32)); }

template <class Visit>
void for_each_block(Bytes blocks, const Visit& visit) {
  for (size_t size = 0; !blocks.empty(); blocks = blocks.subspan(size))
    visit(blocks.first(size = load<uint32_t>(&blocks[4])));
}

// Gives a third of `most` to what lies before `focus`. `bytes` is by millisecond.
std::pair<size_t, size_t> affordable(const std::vector<uint64_t>& bytes, size_t focus, uint64_t most) {
  size_t from = focus;
  size_t end = focus;
  uint64_t sum = 0;
  while (from > 0 && sum + bytes[from - 1] <= most / 3) sum += bytes[--from];
  while (end < bytes.size() && sum + bytes[end] <= most) sum += bytes[end++];
  while (from > 0 && sum + bytes[from - 1] <= most) sum += bytes[--from];
  return {from, end};
}

}  // namespace

void PacketRing::add(Bytes blocks) {
  const bool packets =
      load<uint32_t>(blocks.data()) == wire::pcapng::kPacketBlock && load<uint32_t>(&blocks[8]) == 0;
  const auto copy = packets ? std::make_shared<const Buffer>(blocks.begin(), blocks.end()) : nullptr;
  const std::scoped_lock lock(mutex_);
  if (packets) {
    const Bytes last = blocks.last(load<uint32_t>(&blocks[blocks.size() - 4]));
    packets_.push_back({copy, steps_, stamp_of(last) - steps_});
    held_ += blocks.size();
  } else {
    for_each_block(blocks, [&](Bytes block) {
      const auto type = load<uint32_t>(block.data());
      if (type == wire::pcapng::kPacketBlock) return add_record(block);
      if (type == wire::pcapng::kInterfaceBlock)
        links_.push_back(static_cast<wire::LinkType>(load<uint16_t>(&block[8])));
      if (type != wire::pcapng::kStatisticsBlock) append(head_, block);
    });
  }
  forget();
}

void PacketRing::add_record(Bytes block) {
  const auto interface = load<uint32_t>(&block[8]);
  const Bytes bytes = block.subspan(kBlockHeaderSize, load<uint32_t>(&block[20]));
  const wire::Packet packet = wire::decode({.bytes = bytes, .link = links_[interface]});
  const auto event = packet.kind == wire::Kind::event ? wire::Event::parse(packet.payload) : std::nullopt;
  const Time time = stamp_of(block) - steps_;
  if (event && event->type() == wire::KeptPackets::kType) return;
  Record record{interface, time, time, wire::Direction::unknown, {bytes.begin(), bytes.end()}};
  if (!event) {
    // A tapped MAD's only option is its direction.
    const Bytes options = block.subspan(kBlockHeaderSize + ((bytes.size() + 3) & ~size_t{3}));
    if (options.size() > 8) record.direction = static_cast<wire::Direction>(options[4] & 3);
  } else if (event->type() == wire::CaptureStart::kType) {
    start_ = std::move(record);
    whole_from_ = whole_until_ = time;
    return;
  } else if (event->type() == wire::CaptureProgress::kType) {
    whole_until_ = time;
    return;
  } else if (const auto step = event->as<wire::ClockStep>()) {
    steps_ += step->step;
    return;
  } else if (const auto drops = event->as<wire::CaptureDrops>()) {
    record.reaches_back_to -= drops->age;
  }
  records_.push_back(std::move(record));
}

void PacketRing::forget() {
  whole_from_ = std::max(whole_from_, whole_until_ - kLongestKept);
  for (; !packets_.empty() && (held_ > size_ || packets_.front().latest < whole_from_);
       packets_.pop_front()) {
    whole_from_ = std::max(whole_from_, packets_.front().latest + 1);
    held_ -= packets_.front().blocks->size();
  }
  if (records_.size() < 2 * records_left_ + 256) return;
  records_ = records_from(whole_from_);
  records_left_ = records_.size();
}

std::vector<PacketRing::Record> PacketRing::records_from(Time time) const {
  std::vector<wire::Frame> old;
  for (const Record& record : records_) {
    if (record.time < time)
      old.push_back({.bytes = record.bytes, .link = links_[record.interface], .time = record.time});
  }
  const std::vector<bool> chosen = wire::choose_state_frames(old);
  std::vector<Record> records;
  size_t index = 0;
  for (const Record& record : records_) {
    if (record.time >= time || chosen[index++]) records.push_back(record);
  }
  return records;
}

Buffer PacketRing::file_around(Time first, Time last, uint64_t most) const {
  std::unique_lock lock(mutex_);
  Time from = std::max(first - kMargin, whole_from_);
  Time until = std::min(last + kMargin, whole_until_);
  if (from > last || from >= until) return {};
  const std::deque<Packets> packets = packets_;
  lock.unlock();

  const auto each_packet = [&](const auto& visit) {
    for (const Packets& some : packets) {
      if (some.latest < from) continue;
      for_each_block(*some.blocks, [&](Bytes block) {
        if (const Time time = stamp_of(block) - some.steps; from <= time && time <= until) visit(block, time);
      });
    }
  };
  std::vector<uint64_t> bytes((until - from) / kMillisecond + 1);
  each_packet([&](Bytes block, Time time) { bytes[(time - from) / kMillisecond] += block.size(); });
  const auto [begin, end] = affordable(bytes, (std::clamp(first, from, until) - from) / kMillisecond, most);
  if (begin == end) return {};
  until = std::min(until, from + static_cast<Duration>(end) * kMillisecond - 1);
  from += static_cast<Duration>(begin) * kMillisecond;

  lock.lock();
  // It is stamped as the clock stands now.
  const Duration steps = steps_;
  const uint32_t events = start_.interface;
  Buffer file = head_;
  wire::pcapng::append_packet(file, events, {.bytes = start_.bytes, .time = from + steps});
  const std::vector<Record> records = records_from(from);
  lock.unlock();

  auto next = records.begin();
  const auto add_records_until = [&](Time time) {
    for (; next != records.end() && next->time <= time; ++next) {
      if (next->reaches_back_to > until) continue;
      wire::pcapng::append_packet(
          file, next->interface,
          {.bytes = next->bytes, .direction = next->direction, .time = std::max(next->time, from) + steps});
    }
  };
  file.reserve(file.size() + std::accumulate(&bytes[begin], bytes.data() + end, uint64_t{1} << 16));
  uint64_t count = 0;
  each_packet([&](Bytes block, Time time) {
    add_records_until(time);
    append(file, block);
    store(&file[file.size() - block.size() + 12], std::rotl(static_cast<uint64_t>(time + steps), 32));
    ++count;
  });
  add_records_until(kForever);
  const Buffer final = wire::event_frame(
      wire::CaptureProgress{.packets = count, .final = true, .reason = "the saved window ends here"});
  wire::pcapng::append_packet(file, events, {.bytes = final, .time = until + steps});
  return file;
}

}  // namespace mcscope::capture
