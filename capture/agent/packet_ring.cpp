#include "capture/agent/packet_ring.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "capture/agent/chunk.hpp"
#include "wire/events/kept.hpp"
#include "wire/events/recording.hpp"
#include "wire/feeds/recognition.hpp"
#include "wire/packet.hpp"
#include "wire/state_frames.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kMargin = 2 * kSecond;
constexpr Duration kLongestKept = 3600 * kSecond;
// Records that come in floods shorten that, but not below kShortestKept.
constexpr size_t kMostRecords = 1 << 15;
constexpr Duration kShortestKept = 30 * kSecond;
constexpr std::chrono::seconds kSlowestProgress{2};

template <class Visit>
void for_each_block(Bytes blocks, const Visit& visit) {
  for (size_t size = 0; !blocks.empty(); blocks = blocks.subspan(size))
    visit(blocks.first(size = load<uint32_t>(&blocks[4])));
}

// Gives a third of `most` to what lies before `focus`. `bytes` is by step of time.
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
  const auto event = wire::Event::in(packet);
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
    progressed_.notify_all();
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
  if (records_.size() > kMostRecords) {
    const Time oldest = records_[records_.size() - kMostRecords].time;
    whole_from_ = std::max(whole_from_, std::min(oldest, whole_until_ - kShortestKept));
  }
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

std::pair<Time, Time> PacketRing::neighbours_of(const Excerpt& excerpt) const {
  std::unique_lock lock(mutex_);
  const std::deque<Packets> packets = packets_;
  const wire::LinkType link = packets.empty() ? wire::LinkType{} : links_[0];
  lock.unlock();

  std::pair reach{excerpt.first, excerpt.last};
  std::vector<Bytes> blocks;
  const auto walk = [&](auto some, auto end, bool back) {
    std::vector<Gid> wanting = excerpt.groups;
    std::map<Gid, size_t> found;
    for (; some != end && !wanting.empty(); ++some) {
      blocks.clear();
      for_each_block(*some->blocks, [&](Bytes block) { blocks.push_back(block); });
      if (back) std::ranges::reverse(blocks);
      for (const Bytes block : blocks) {
        const Time time = stamp_of(block) - some->steps;
        if (back ? time >= excerpt.first : time <= excerpt.last) continue;
        const wire::Packet packet =
            wire::decode({.bytes = block.subspan(kBlockHeaderSize, load<uint32_t>(&block[20])),
                          .wire_length = load<uint32_t>(&block[24]),
                          .link = link});
        if (packet.kind != wire::Kind::udp_multicast && packet.kind != wire::Kind::rdma_multicast) continue;
        const auto group = std::ranges::find_if(
            wanting, [&](const Gid& one) { return one == packet.destination || one == packet.ipoib_mgid; });
        if (group == wanting.end() || packet.fragment_offset != 0) continue;
        reach = {std::min(reach.first, time), std::max(reach.second, time)};
        if (++found[*group] == wire::feeds::kOpeningPackets) wanting.erase(group);
      }
    }
  };
  const auto reaching = [&](Time time) {
    return std::ranges::find_if(packets, [&](const Packets& some) { return some.latest >= time; });
  };
  const auto first = reaching(excerpt.first);
  walk(std::make_reverse_iterator(first == packets.end() ? first : first + 1), packets.rend(), true);
  walk(reaching(excerpt.last), packets.end(), false);
  return reach;
}

Buffer PacketRing::file_around(const Excerpt& excerpt) const {
  const std::pair<Time, Time> neighbours = neighbours_of(excerpt);
  std::unique_lock lock(mutex_);
  // The packet that showed a gap may be newer than the time that is known to be whole.
  if (neighbours.second > excerpt.last)
    progressed_.wait_for(lock, kSlowestProgress, [&] { return whole_until_ > neighbours.second; });
  // A packet at the very edge of a capture is in doubt.
  Time from = std::max(std::min(excerpt.first - kMargin, neighbours.first - kMillisecond), whole_from_);
  Time until = std::min(std::max(excerpt.last + kMargin, neighbours.second + kMillisecond), whole_until_);
  if (from > excerpt.last || from >= until) return {};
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
  const Duration step = std::max(kMillisecond, (until - from) >> 18);
  std::vector<uint64_t> bytes((until - from) / step + 1);
  each_packet([&](Bytes block, Time time) { bytes[(time - from) / step] += block.size(); });
  const auto [begin, end] =
      affordable(bytes, (std::clamp(excerpt.focus, from, until) - from) / step, excerpt.most);
  if (begin == end) return {};
  until = std::min(until, from + static_cast<Duration>(end) * step - 1);
  from += static_cast<Duration>(begin) * step;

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
    set_stamp(&file[file.size() - block.size()], time + steps);
    ++count;
  });
  add_records_until(kForever);
  const Buffer final = wire::event_frame(
      wire::CaptureProgress{.packets = count, .final = true, .reason = "the saved window ends here"});
  wire::pcapng::append_packet(file, events, {.bytes = final, .time = until + steps});
  return file;
}

}  // namespace mcscope::capture
