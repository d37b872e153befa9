#include "analyzer/digest/stored/batch.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/core/time_bounds.hpp"

namespace mcscope::analyzer {
namespace {

// Like values stand together, since that is what compresses. Those of several bytes are spread over as many
// columns, the lowest byte first.
enum Column : uint8_t {
  kTimeColumn,
  kFrameColumn,
  kMoreColumn,
  kFlagsColumn,
  kMarkingColumn,
  kHeldColumn,
  kNumberColumn,
  kVersionColumn,
  kElisionColumn,
  kElidedBytesColumn,
  kPieceSizeColumn,
  kPieceTimeColumn,
  kLengthColumn,
  kIpIdColumn = kLengthColumn + 2,
  kHeadColumn = kIpIdColumn + 2,
  kBodyColumn = kHeadColumn + 2,
  kSumsColumn = kBodyColumn + 4,
  kColumns = kSumsColumn + 4,
};

constexpr Duration kLongestTolerance = kSecond;

bool holds_sums(const Arrival& arrival) {
  return (arrival.flags & (Arrival::kSummed | Arrival::kHasWordBits)) != 0;
}

// Most payloads are held whole, or as far as a fingerprint goes.
uint8_t usually_held(const Arrival& arrival) {
  return static_cast<uint8_t>(std::min<size_t>(arrival.length, wire::Fingerprint::kBodyBytes));
}

// Stamps that lose their last bits stay equal if they were, and apart if they were not: both are evidence.
class StampSteps {
 public:
  StampSteps(Time start, Duration unit, uint8_t shift) : start_(start), unit_(unit), shift_(shift) {}

  int64_t step_to(Time time) {
    const int64_t ticks = (time - start_) / unit_;
    const int64_t before = std::exchange(ticks_, ticks);
    return shift_ == 0 || ticks == before ? ticks - before : (ticks >> shift_) - (before >> shift_) + 1;
  }
  Time time_after(int64_t step) {
    const int64_t most = kLatestStamp / unit_;
    if (shift_ == 0 || step == 0) {
      ticks_ += std::clamp(step, -most, most);
    } else {
      ticks_ = std::max(ticks_ + 1, ((ticks_ >> shift_) + std::clamp<int64_t>(step - 1, 0, most >> shift_))
                                        << shift_);
    }
    ticks_ = std::clamp(ticks_, (kEarliestCommon - start_) / unit_, (kLatestStamp - start_) / unit_);
    return start_ + ticks_ * unit_;
  }

 private:
  Time start_;
  Duration unit_;
  uint8_t shift_;
  int64_t ticks_ = 0;
};

Duration unit_of(const std::vector<LoggedPacket>& packets) {
  const auto whole = [&](const LoggedPacket& packet) {
    return (packet.first.time - packets[0].first.time) % kMicrosecond == 0;
  };
  return std::ranges::all_of(packets, whole) ? kMicrosecond : 1;
}

// The shift is given for nanoseconds, and a microsecond has ten such bits.
uint8_t shift_in(Duration unit, uint8_t shift) {
  return unit == 1 ? shift : std::max<uint8_t>(shift, 10) - 10;
}

void add_elision(ArrivalLog& log, const Elision& elision, const LoggedPacket& before, const Arrival& after,
                 Duration tolerance) {
  constexpr uint32_t kWorthARange = 16;
  uint64_t messages = 0;
  for (const Elision::Piece& piece : elision.pieces) messages += piece.messages;
  const uint64_t pieces = elision.pieces.size();
  const uint64_t frames = after.at().frame - before.first.at().frame;
  const auto frame_of = [&](uint64_t packet) {
    return before.first.at().frame + frames * (packet + 1) / (elision.packets + 1);
  };
  Range range{.first = {.marking = after.marking,
                        .input = after.input,
                        .number = before.last_number() + elision.step,
                        .body = elision.body,
                        .held = Arrival::kElided,
                        .ip_id = elision.ip_id},
              .step = elision.step};
  Time drawn = before.first.time;
  Time reached = drawn;
  const auto time_after = [&](int64_t units) {
    drawn = std::clamp(drawn + units * tolerance, kEarliestCommon, kLatestStamp);
    return reached = std::max(reached, std::min(drawn, after.time));
  };
  uint64_t done = 0;
  uint64_t packet = 0;
  for (uint64_t index = 1; const Elision::Piece& piece : elision.pieces) {
    // Each piece has one packet at least, and its share of the others.
    done += piece.messages;
    const uint64_t next =
        index + (elision.packets - pieces) * (done - index) / std::max<uint64_t>(messages - pieces, 1);
    range.first.time = time_after(piece.pause);
    range.duration = time_after(piece.duration) - range.first.time;
    range.first.set_frame(frame_of(packet));
    range.frames = static_cast<uint32_t>(frame_of(next - 1) - frame_of(packet));
    range.messages = piece.messages;
    range.packets = static_cast<uint32_t>(next - packet);
    const uint64_t bytes = elision.bytes * next / elision.packets - elision.bytes * packet / elision.packets;
    range.first.length = static_cast<uint16_t>(bytes / range.packets);
    range.odd_bytes = static_cast<uint32_t>(bytes % range.packets);
    if (piece.messages >= kWorthARange) {
      log.add(range);
    } else {
      for (uint32_t message = 0; message < piece.messages; ++message) log.add(range.at(message));
    }
    range.first.number += piece.messages * elision.step;
    packet = next;
    ++index;
  }
}

}  // namespace

uint64_t read_packets(const ArrivalLog& log, uint64_t index, std::vector<LoggedPacket>& packets) {
  ArrivalReader arrivals(log);
  const uint64_t enough = index + Range::kMostMessages / 2;
  for (; index < log.size(); ++index) {
    const Arrival& arrival = arrivals.at(index);
    if (arrival.continues_packet() && !packets.empty()) {
      LoggedPacket& last = packets.back();
      const bool same = arrival.at() == last.first.at() && arrival.time == last.first.time &&
                        arrival.flags == ((last.first.flags | Arrival::kContinuation) & ~Arrival::kNewRun);
      if (same && arrival.number == last.last_number() + 1 && last.more < arrival.length) {
        ++last.more;
        continue;
      }
    }
    if (packets.size() == ArrivalBatch::kMostPackets || index >= enough) break;
    packets.push_back({arrival});
  }
  return index;
}

Detail ArrivalBatch::detail() const {
  return {2 * tolerance + (time_shift == 0 ? 0 : Duration{1} << time_shift), tolerance != 0, coarseness};
}

void ArrivalBatch::add_to(ArrivalLog& log) const {
  log.detail = log.detail.with(detail());
  auto elision = elisions.begin();
  for (size_t index = 0; index < packets.size(); ++index) {
    const auto& [first, more] = packets[index];
    if (elision != elisions.end() && elision->before == index)
      add_elision(log, *elision++, packets[index - 1], first, tolerance);
    log.add(first);
    log.add_continuations(first, more);
  }
  for (const ContentCheck& check : checks) log.add(check);
}

void code(Encoder& coder, const ArrivalBatch& batch) {
  coder.put(batch.packets.size());
  if (batch.packets.empty()) return;
  std::array<Encoder, kColumns> columns;
  const auto spread = [&](size_t column, uint32_t value, size_t bytes) {
    for (size_t byte = 0; byte < bytes; ++byte)
      columns[column + byte].out.push_back(static_cast<uint8_t>(value >> 8 * byte));
  };
  const Duration unit = unit_of(batch.packets);
  StampSteps stamps(batch.packets[0].first.time, unit, shift_in(unit, batch.time_shift));
  uint64_t frame = 0;
  uint32_t number = 0;
  uint16_t ip_id = 0;
  for (const LoggedPacket& packet : batch.packets) {
    const Arrival arrival = coarsen(packet.first, batch.coarseness);
    columns[kTimeColumn].put(stamps.step_to(arrival.time));
    columns[kFrameColumn].put(
        static_cast<int64_t>(arrival.at().frame - std::exchange(frame, arrival.at().frame)));
    columns[kMoreColumn].put(packet.more);
    spread(kFlagsColumn, arrival.flags, 1);
    spread(kMarkingColumn, arrival.marking, 1);
    spread(kHeldColumn, arrival.held == usually_held(arrival) ? 0 : arrival.held + 1, 1);
    spread(kLengthColumn, arrival.length, 2);
    if (holds_sums(arrival)) {
      spread(kSumsColumn, arrival.number, 4);
    } else {
      columns[kNumberColumn].put(
          static_cast<int32_t>(arrival.number - std::exchange(number, packet.last_number())));
    }
    if (arrival.is_elided()) {
      columns[kVersionColumn].put(std::pair(arrival.body, arrival.ip_id));
      continue;
    }
    spread(kIpIdColumn, arrival.ip_id - std::exchange(ip_id, arrival.ip_id), 2);
    spread(kHeadColumn, arrival.head, 2);
    spread(kBodyColumn, arrival.body ^ arrival.head, 4);
  }
  uint32_t before = 0;
  for (const Elision& elision : batch.elisions) {
    Encoder& column = columns[kElisionColumn];
    column.put(elision.before - std::exchange(before, elision.before));
    column.put(elision.step), column.put(elision.body), column.put(elision.ip_id);
    column.put(elision.pieces.size());
    uint32_t messages = 0;
    for (const Elision::Piece& piece : elision.pieces) {
      messages += piece.messages;
      columns[kPieceSizeColumn].put(piece.messages);
      columns[kPieceTimeColumn].put(std::pair(piece.pause, piece.duration));
    }
    column.put(messages - elision.packets);
    columns[kElidedBytesColumn].put(static_cast<int64_t>(elision.bytes) -
                                    int64_t{elision.packets} * batch.packets[before].first.length);
  }
  coder.time(batch.packets[0].first.time);
  coder.put(unit != 1), coder.put(batch.time_shift), coder.put(batch.coarseness), coder.put(batch.tolerance);
  coder.put(batch.elisions.size());
  for (const Encoder& column : columns) coder.packed(column.out);
  coder.put(batch.checks.size());
  for (const ContentCheck& check : batch.checks) {
    coder.time(check.time);
    coder.put(check.block), coder.put(check.shift), coder.put(check.held);
    coder.put(check.numbers), coder.put(check.heads), coder.put(check.bodies);
  }
}

void code(Decoder& coder, ArrivalBatch& batch) {
  const auto size = coder.get<size_t>();
  coder.require(size <= ArrivalBatch::kMostPackets);
  batch.packets.resize(size);
  if (size == 0) return;
  Time start = 0;
  coder.time(start);
  const Duration unit = coder.get<bool>() ? kMicrosecond : 1;
  coder(batch.time_shift, batch.coarseness, batch.tolerance);
  const auto elisions = coder.get<size_t>();
  coder.require(start > kAlways && start < kForever && batch.time_shift < 32 &&
                batch.coarseness <= kCoarsest && batch.tolerance >= (elisions != 0 ? 1 : 0) &&
                batch.tolerance <= kLongestTolerance && elisions < size);
  std::array<Buffer, kColumns> unpacked;
  std::vector<Decoder> columns;
  for (Buffer& bytes : unpacked) coder.packed(bytes), columns.emplace_back(bytes);
  const auto gather = [&]<class T>(size_t column, T& value) {
    value = 0;
    for (size_t byte = 0; byte < sizeof value; ++byte)
      value |= static_cast<T>(T{columns[column + byte].byte()} << 8 * byte);
  };

  StampSteps stamps(start, unit, shift_in(unit, batch.time_shift));
  uint64_t frame = 0;
  uint32_t number = 0;
  uint16_t ip_id = 0;
  for (LoggedPacket& packet : batch.packets) {
    Arrival& arrival = packet.first = {.time = stamps.time_after(columns[kTimeColumn].get<int64_t>())};
    arrival.set_frame(frame += static_cast<uint64_t>(columns[kFrameColumn].get<int64_t>()));
    columns[kMoreColumn](packet.more);
    gather(kFlagsColumn, arrival.flags);
    gather(kMarkingColumn, arrival.marking);
    gather(kLengthColumn, arrival.length);
    gather(kHeldColumn, arrival.held);
    arrival.held = arrival.held != 0 ? static_cast<uint8_t>(arrival.held - 1) : usually_held(arrival);
    // Every message takes a byte at least.
    coder.require(packet.more <= arrival.length && (arrival.held <= wire::Fingerprint::kBodyBytes ||
                                                    (arrival.is_elided() && batch.tolerance != 0)));
    if (holds_sums(arrival)) {
      gather(kSumsColumn, arrival.number);
    } else {
      arrival.number = number + static_cast<uint32_t>(columns[kNumberColumn].get<int32_t>());
      number = packet.last_number();
    }
    if (arrival.is_elided()) {
      columns[kVersionColumn](arrival.body, arrival.ip_id);
      continue;
    }
    gather(kIpIdColumn, arrival.ip_id);
    ip_id = arrival.ip_id += ip_id;
    gather(kHeadColumn, arrival.head);
    gather(kBodyColumn, arrival.body);
    arrival.body ^= arrival.head;
  }

  uint64_t before = 0;
  uint64_t all_messages = 0;
  batch.elisions.resize(elisions);
  for (Elision& elision : batch.elisions) {
    Decoder& column = columns[kElisionColumn];
    const auto onward = column.get<uint32_t>();
    elision.before = static_cast<uint32_t>(before += onward);
    column(elision.step, elision.body, elision.ip_id);
    uint64_t messages = 0;
    for (auto pieces = column.get<size_t>(); pieces > 0; --pieces) {
      Elision::Piece& piece = elision.pieces.emplace_back();
      columns[kPieceSizeColumn](piece.messages);
      columns[kPieceTimeColumn](piece.pause, piece.duration);
      const int64_t most = kLatestStamp / batch.tolerance;
      messages += piece.messages;
      coder.require(piece.messages != 0 && (all_messages += piece.messages) <= Range::kMostMessages &&
                    piece.pause >= -most && piece.pause <= most && piece.duration >= 0 &&
                    piece.duration <= most);
    }
    const auto further = column.get<uint32_t>();
    coder.require(onward != 0 && before < size && !elision.pieces.empty() &&
                  further <= messages - elision.pieces.size() && elision.step != 0 &&
                  elision.step <= INT16_MAX);
    elision.packets = static_cast<uint32_t>(messages - further);
    const Arrival& after = batch.packets[before].first;
    elision.bytes = static_cast<uint64_t>(columns[kElidedBytesColumn].get<int64_t>()) +
                    uint64_t{elision.packets} * after.length;
    coder.require(elision.bytes <= uint64_t{elision.packets} * UINT16_MAX &&
                  batch.packets[before - 1].first.at() < after.at());
  }
  coder.list(batch.checks, [&](ContentCheck& check) {
    coder.time(check.time);
    coder(check.block, check.shift, check.held, check.numbers, check.heads, check.bodies);
    coder.require(check.shift < wire::kPsnBits);
  });
}

}  // namespace mcscope::analyzer
