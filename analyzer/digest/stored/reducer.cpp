#include "analyzer/digest/stored/reducer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace mcscope::analyzer {
namespace {

// Bits of 8 microseconds, which the ledger allows for a message's flight anyway, and of 260.
constexpr int kWithinFlight = 13;
constexpr int kWithinTolerance = 18;

// How many bits the stamps can lose, and still tell the usual pause to `kept` bits.
uint8_t spare_time_bits(const std::vector<LoggedPacket>& packets, int kept, int most = kWithinFlight) {
  std::vector<Duration> pauses;
  for (size_t index = 1; index < packets.size(); ++index)
    pauses.push_back(packets[index].first.time - packets[index - 1].first.time);
  if (pauses.empty() || std::ranges::min(pauses) < 0) return 0;
  const auto middle = pauses.begin() + std::ssize(pauses) / 2;
  std::ranges::nth_element(pauses, middle);
  return static_cast<uint8_t>(
      std::clamp(static_cast<int>(std::bit_width(static_cast<uint64_t>(*middle))) - kept, 0, most));
}

// A power of two, so that a longer log's anchors are among a shorter one's. The clocks need some dozens.
uint64_t anchor_spacing(uint64_t messages) {
  constexpr uint64_t kWidest = 1 << 14;
  return std::bit_floor(std::clamp<uint64_t>(messages / 48, 64, kWidest));
}

// The fewest lines that pass within `tolerance` of each message's time, found greedily.
std::vector<Elision::Piece> fit_lines(std::span<const LoggedPacket> packets, Time before,
                                      Duration tolerance) {
  const auto error = static_cast<double>(tolerance);
  std::vector<Elision::Piece> pieces;
  int64_t drawn = 0;
  for (size_t next = 0; next < packets.size();) {
    const Time start = packets[next].first.time;
    uint32_t messages = packets[next].more + 1;
    double least = 0;
    double most = messages == 1 ? HUGE_VAL : error / (messages - 1);
    for (++next; next < packets.size(); ++next) {
      const auto since = static_cast<double>(packets[next].first.time - start);
      const double low = (since - error) / messages;
      const double high = (since + error) / (messages + packets[next].more);
      if (std::max(low, least) > std::min(high, most)) break;
      least = std::max(low, least);
      most = std::min(high, most);
      messages += packets[next].more + 1;
    }
    const double from = static_cast<double>(start - before) / error;
    const double length = messages == 1 ? 0 : (least + most) / 2 * (messages - 1) / error;
    const int64_t first = std::llround(from);
    const int64_t last = std::llround(from + length);
    pieces.push_back({messages, first - std::exchange(drawn, last), last - first});
  }
  return pieces;
}

}  // namespace

StreamReducer::StreamReducer(const StreamDigest& stream, uint64_t expected)
    : stream_(stream), hash_(stream.stream.stable_hash()), expected_(expected) {}

uint64_t StreamReducer::write(const ArrivalLog& log, uint64_t index, Keep keep, Encoder& coder) {
  ArrivalBatch batch;
  const uint64_t end = read_packets(log, index, batch.packets);
  messages_ += end - index;
  if (keep == Keep::identity) return write_identities(batch, coder), end;
  // While the capture runs, ranges may follow on packets that were stored whole.
  const bool running = expected_ == 0;
  if (log.number_bits != 0 && (keep == Keep::ranges || running) && !batch.packets.empty()) {
    // A feed's numbers are trusted even where its payloads differ.
    if (stream_.stream.kind == StreamKey::Kind::rdma && log.number_bits == wire::kPsnBits) add_checks(batch);
    // A running capture has to remember all its streams at once.
    repeats_.make_room(std::max(expected_, messages_), running ? 1 << 17 : 1 << 22);
    if (keep == Keep::ranges) {
      elide(batch, log.number_bits);
    } else {
      for (LoggedPacket& packet : batch.packets) repeats_.keeps_content(packet, true, log.number_bits);
    }
  }
  code(coder, batch);
  return end;
}

void StreamReducer::write_identities(ArrivalBatch& batch, Encoder& coder) {
  constexpr double kBudget = 7.5;
  // In a smaller batch the size tells more of the framing than of the packets.
  constexpr size_t kTelling = 256;
  const std::vector<LoggedPacket>& packets = batch.packets;
  const size_t start = coder.out.size();
  const auto fits = [&] {
    coder.out.resize(start);
    code(coder, batch);
    return packets.size() < kTelling ||
           static_cast<double>(coder.out.size() - start) <= kBudget * static_cast<double>(packets.size());
  };
  if (packets.size() < kTelling) coarseness_ = std::max<uint8_t>(coarseness_, 1);
  for (;; ++coarseness_) {
    batch.coarseness = coarseness_;
    batch.time_shift = coarseness_ == 0 ? 0 : spare_time_bits(packets, 4);
    if (fits()) return;
    if (coarseness_ == kCoarsest) break;
  }
  batch.time_shift = spare_time_bits(packets, 1, kWithinTolerance);
  fits();
}

void StreamReducer::add_checks(ArrivalBatch& batch) const {
  const auto shift = static_cast<uint8_t>(std::bit_width(anchor_spacing(std::max(expected_, messages_))));
  std::vector<ContentCheck>& checks = batch.checks;
  for (const auto& [arrival, more] : batch.packets) {
    const uint32_t block = arrival.number >> shift;
    if (checks.empty() || checks.back().block != block) checks.push_back({arrival.time, block, shift});
    checks.back().add(arrival);
  }
}

// Packets are stored at both sides of anything unusual, and at the anchors, which keep their content.
void StreamReducer::elide(ArrivalBatch& batch, uint32_t bits) {
  const uint64_t between_anchors = anchor_spacing(std::max(expected_, messages_));
  std::vector<LoggedPacket>& packets = batch.packets;
  std::vector<uint8_t> stored(packets.size());
  std::vector<uint32_t> steps(packets.size());
  for (size_t index = 0; index < packets.size(); ++index) {
    Arrival& arrival = packets[index].first;
    const int64_t step = repeats_.step_to(arrival, bits);
    const bool anchor = (anchor_id(hash_, bits, arrival) & (between_anchors - 1)) == 0;
    const Arrival& before = packets[index - (index != 0)].first;
    // A restart is known by its first message.
    const bool whole =
        repeats_.keeps_content(packets[index], anchor || repeats_.is_new() || arrival.flags != 0, bits);
    const bool steady = index != 0 && (arrival.flags | before.flags) == 0 && step > 0 && step <= INT16_MAX &&
                        (step == 1 || (step == last_step_ && packets[index].more == 0)) &&
                        arrival.marking == before.marking && arrival.time >= before.time &&
                        before.at() < arrival.at();
    last_step_ = step;
    steps[index] = static_cast<uint32_t>(step);
    const bool alike =
        steady && (stored[index - 1] != 0 ||
                   (step == steps[index - 1] &&
                    (whole || (arrival.body == before.body && arrival.ip_id == before.ip_id))));
    if (!alike && index != 0) stored[index - 1] = 1;
    stored[index] = !steady || whole;
  }
  stored.back() = 1;

  std::vector<std::pair<size_t, size_t>> spans;
  uint32_t kept = 0;
  for (size_t index = 0, last = 0; index < packets.size(); ++index) {
    if (stored[index] == 0) continue;
    if (index > last + 1) {
      const Arrival& first = packets[last + 1].first;
      Elision& elision = batch.elisions.emplace_back(
          Elision{kept, static_cast<uint32_t>(index - last - 1), steps[last + 1], first.body, first.ip_id});
      for (size_t inner = last + 1; inner < index; ++inner) elision.bytes += packets[inner].first.length;
      spans.emplace_back(last + 1, index);
    }
    last = index;
    ++kept;
  }
  fit_times(batch, spans);
  size_t index = 0;
  std::erase_if(packets, [&](const LoggedPacket&) { return stored[index++] == 0; });
  // As where a QP sends to several groups in no order.
  if (packets.size() > std::max<size_t>(stored.size() / 8, 64))
    batch.time_shift = spare_time_bits(packets, 2);
}

// The tolerance grows until the pieces are few, but never so far that a queue or an outage could hide in it.
void StreamReducer::fit_times(ArrivalBatch& batch, const std::vector<std::pair<size_t, size_t>>& spans) {
  constexpr Duration kMostTolerance = 256 * kMicrosecond;
  constexpr uint64_t kPiecesInAll = 2048;
  const uint64_t packets_a_piece =
      std::clamp<uint64_t>(std::max(expected_, messages_) / kPiecesInAll, 16, 1 << 14);
  const size_t allowed = spans.size() + batch.packets.size() / packets_a_piece;
  for (;; tolerance_ *= 4) {
    const bool last_try = tolerance_ >= kMostTolerance;
    size_t pieces = 0;
    for (size_t index = 0; index < spans.size() && (last_try || pieces <= allowed); ++index) {
      const auto [begin, end] = spans[index];
      batch.elisions[index].pieces = fit_lines(std::span(batch.packets).subspan(begin, end - begin),
                                               batch.packets[begin - 1].first.time, tolerance_);
      pieces += batch.elisions[index].pieces.size();
    }
    if (last_try || pieces <= allowed) break;
  }
  batch.tolerance = tolerance_;
}

}  // namespace mcscope::analyzer
