#include "analyzer/anonymize/feed_headers.hpp"

#include "wire/feeds/transport_stream.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

using wire::feeds::Datagram;
using wire::feeds::Field;
using wire::feeds::Protocol;
using wire::feeds::Role;

struct FeedPacket {
  const Protocol& protocol;
  const Datagram& datagram;
  Role role;
  FieldCopier fields;

  const Secret& secret() const { return fields.aliases().secret(); }
  void keep(const Field& field, ptrdiff_t from = 0) const { fields.keep(from + field.offset, field.width); }
};

void rekey_session(const FeedPacket& packet) {
  const Field& field = packet.protocol.session;
  if (!field) return;
  const uint64_t alias =
      packet.secret().permute(Secret::Use::session, field.in(packet.datagram.held), 8U * field.width);
  for (int byte = 0; byte < field.width; ++byte) {
    *packet.fields.to(field.offset + (field.little_endian ? byte : field.width - 1 - byte)) =
        static_cast<uint8_t>(alias >> 8 * byte);
  }
}

// Two lines that pack their messages differently are known as a pair by their packets' first messages.
void copy_blocks(const FeedPacket& packet) {
  const Protocol::Blocks& blocks = packet.protocol.blocks;
  const Bytes held = packet.datagram.held;
  if (!blocks.size || !packet.protocol.fits(packet.datagram)) return;
  for (size_t at = blocks.start; at + blocks.size.end() <= held.size();) {
    packet.keep(blocks.size, static_cast<ptrdiff_t>(at));
    at += blocks.size.in(held.subspan(at)) + blocks.extra;
  }
  const Bytes first = packet.protocol.first_message(packet.datagram);
  if (first.empty()) return;
  const uint64_t hash = packet.secret().hash(first);
  const size_t size = std::min<size_t>(first.size() - blocks.size.end(), 4);
  std::memcpy(packet.fields.to(static_cast<ptrdiff_t>(blocks.start + first.size() - size)), &hash, size);
}

void copy_described(const FeedPacket& packet) {
  const Protocol& protocol = packet.protocol;
  copy_blocks(packet);
  rekey_session(packet);
  for (const Field& field : {protocol.number, protocol.count, protocol.sent.whole, protocol.sent.fraction})
    packet.keep(field);
}

void copy_mold(const FeedPacket& packet) {
  constexpr ptrdiff_t kSession = 10, kLetters = 26;
  copy_described(packet);
  uint64_t hash = packet.secret().hash(packet.datagram.held.first(kSession));
  for (ptrdiff_t at = 0; at < kSession; ++at, hash /= kLetters)
    *packet.fields.to(at) = static_cast<uint8_t>('A' + hash % kLetters);
}

void copy_spead(const FeedPacket& packet) {
  constexpr uint64_t kLastStandardItem = 6;
  const FieldCopier& fields = packet.fields;
  fields.keep(0, 4), fields.keep(6, 2);
  const uint32_t value_bits = 8U * *fields.from(3);
  for (ptrdiff_t at = 8; at <= 8 * be16(fields.from(6)) && fields.holds(at, 8); at += 8) {
    const uint64_t item = be64(fields.from(at));
    const uint64_t id = item << 1 >> (value_bits + 1);
    if (item >> 63 != 0 && id != 0 && id <= kLastStandardItem) fields.keep(at, 8);
  }
}

// Each TS packet is marked as scrambled, so that no tool looks for tables in it.
void copy_mpegts(const FeedPacket& packet) {
  constexpr ptrdiff_t kSize = wire::feeds::kTsPacketSize;
  constexpr uint8_t kScrambled = 0x80, kAdapted = 0x20, kDiscontinuity = 0x80, kHasClock = 0x10;
  for (ptrdiff_t at = 0; packet.fields.holds(at, wire::feeds::kTsHeaderSize); at += kSize) {
    const FieldCopier part = packet.fields.at(at);
    if (*part.from(0) != wire::feeds::kTsSync) continue;
    part.keep(0, 4);
    *part.to(3) |= kScrambled;
    if ((*part.from(3) & kAdapted) != 0) {
      part.keep(4, 1);
      if (*part.from(4) != 0) *part.to(5) = *part.from(5) & (kDiscontinuity | kHasClock);
      if (*part.from(4) >= 7 && (*part.to(5) & kHasClock) != 0) part.keep(6, 6);
    }
    // Its end tells a repeat from a counter that has gone round.
    if (part.holds(0, kSize)) {
      const uint64_t end = packet.secret().permute(Secret::Use::tail, be32(part.from(kSize - 4)), 32);
      put_be32(part.to(kSize - 4), static_cast<uint32_t>(end));
    }
  }
}

void copy_pgm(const FeedPacket& packet) {
  const FieldCopier& fields = packet.fields;
  fields.keep(0, 6), rekey_session(packet), fields.keep(14, 2);
  const uint8_t type = *fields.from(4);
  fields.keep(16, type == 0 ? 12 : type == 4 || type == 5 ? 8 : 0);
  const Bytes held = packet.datagram.held;
  if (packet.datagram.whole() ? internet_sum(held) == 0 : be16(fields.from(6)) != 0)
    put_be16(fields.to(6), checksum_for(internet_sum({fields.to(0), held.size()})));
}

// Its copy of the port tells it from any other counter with a time.
void copy_iperf(const FeedPacket& packet) {
  constexpr std::string_view kFill = "01234567890123456789";
  copy_described(packet);
  if (!packet.protocol.fits(packet.datagram)) return;
  if (packet.datagram.port != 0 && packet.fields.holds(20, 4)) {
    put_be32(packet.fields.to(20), packet.datagram.port);
  } else if (packet.fields.holds(12, kFill.size())) {
    std::ranges::copy(kFill, packet.fields.to(12));
  }
}

void copy_rtp(const FeedPacket& packet) {
  constexpr uint8_t kPlainVersion2 = 0x80;
  *packet.fields.to(0) = kPlainVersion2;
  packet.fields.keep(1, packet.role == Role::control ? 3 : 7);
  if (packet.role != Role::control) rekey_session(packet);
}

// Beside the fields that a protocol describes, each keeps the constants and lengths by which it is known.
constexpr std::pair<std::string_view, void (*)(const FeedPacket&)> kFeedRules[] = {
    {"custom", copy_described},
    {"impact", copy_described},
    {"iex-tp",
     [](const FeedPacket& packet) {
       copy_described(packet), packet.fields.keep(0, 1), packet.fields.keep(3, 1), packet.fields.keep(12, 2);
     }},
    {"xdp", [](const FeedPacket& packet) { copy_described(packet), packet.fields.keep(0, 3); }},
    {"mdp3", [](const FeedPacket& packet) { copy_described(packet), packet.fields.keep(18, 2); }},
    {"pitch", [](const FeedPacket& packet) { copy_described(packet), packet.fields.keep(0, 2); }},
    {"moldudp64", copy_mold},
    {"spead", copy_spead},
    {"mpegts", copy_mpegts},
    {"pgm", copy_pgm},
    {"iperf2", copy_iperf},
    {"rtp", copy_rtp}};

const auto* feed_rule_of(const Protocol& protocol) {
  const auto* rule =
      std::ranges::find_if(kFeedRules, [&](const auto& one) { return one.first == protocol.name; });
  return rule != std::end(kFeedRules) ? rule : nullptr;
}

Datagram part_of(const Datagram& joined, uint32_t at, uint32_t size) {
  const uint32_t length = std::min(size, joined.length - at);
  return {joined.held.subspan(at, length), length, joined.port};
}

bool runs_on_in_parts(const Protocol& protocol, const Datagram& joined, uint32_t size) {
  const uint64_t mask = (uint64_t{1} << protocol.number_bits()) - 1;
  wire::feeds::Reading before;
  for (uint32_t at = 0; at < joined.length; at += size) {
    const wire::feeds::Reading part = protocol.read(part_of(joined, at, size));
    if (part.role != Role::data) return false;
    if (at != 0 &&
        (part.session != before.session || ((before.number + before.count - part.number) & mask) != 0))
      return false;
    before = part;
  }
  return true;
}

}  // namespace

// Offloads hand a capture several datagrams as one, and each of them has a header. 0 for a single one.
uint32_t FeedCopier::segment_size(const Datagram& datagram) {
  const Protocol& protocol = *protocol_;
  const bool checks_header = protocol.refine != nullptr;
  if (!datagram.whole() || !protocol.shares_numbers() || (!checks_header && protocol.number_bits() < 32) ||
      (datagram.length <= longest_single_ && protocol.fits(datagram)))
    return 0;
  for (uint32_t size = protocol.header + 1; size + protocol.header <= datagram.length; ++size) {
    if ((checks_header || size == longest_single_) && runs_on_in_parts(protocol, datagram, size)) return size;
  }
  if (protocol.read(datagram).role == Role::data)
    longest_single_ = std::max(longest_single_, datagram.length);
  return 0;
}

// A logon or status message on the feed's socket has its text where the header would be. So fields are kept
// only where the number goes on from another, or something else shows that they are a header.
bool FeedCopier::has_header(const Datagram& datagram, const wire::feeds::Reading& reading) {
  constexpr uint64_t kNear = 1 << 16;
  const Protocol& protocol = *protocol_;
  if (reading.role > Role::end || !protocol.shares_numbers()) return reading.role != Role::foreign;
  const auto follows = [&](std::optional<uint64_t> other) {
    return other && std::max(reading.number, *other) - std::min(reading.number, *other) <= kNear;
  };
  const Bytes field = datagram.held.subspan(protocol.number.offset, protocol.number.width);
  const bool is_text = std::ranges::all_of(field, [](uint8_t byte) { return byte >= ' ' && byte <= '~'; });
  const bool shown = protocol.name != "custom" ? protocol.fits(datagram)
                                               : reading.number < kNear * 256 || (!last_number_ && !is_text);
  const bool believed = follows(last_number_) || shown || (follows(stray_number_) && !is_text);
  (believed ? last_number_ : stray_number_) = reading.number;
  return believed;
}

void FeedCopier::copy(const Datagram& datagram, Blank out, Aliases& aliases) {
  const auto* rule = feed_rule_of(*protocol_);
  const auto copy_one = [&](const Datagram& one, Blank to) {
    const wire::feeds::Reading reading = protocol_->read(one);
    const Role role = reading.role;
    if (!has_header(one, reading)) {
      // Zeros would pass for a heartbeat.
      std::fill_n(to.begin(), std::min<size_t>(to.size(), protocol_->header), 0xfe);
    } else if (rule != nullptr && one.held.size() >= protocol_->header) {
      rule->second({*protocol_, one, role, FieldCopier(one.held, to, aliases)});
    }
  };
  const uint32_t size = segment_size(datagram);
  if (size == 0) return copy_one(datagram, out);
  for (uint32_t at = 0; at < datagram.length; at += size) {
    const Datagram part = part_of(datagram, at, size);
    copy_one(part, out.subspan(at, part.length));
  }
}

std::vector<std::string_view> protocols_without_rule() {
  std::vector<std::string_view> names;
  for (const Protocol& protocol : wire::feeds::protocols()) {
    if (feed_rule_of(protocol) == nullptr) names.push_back(protocol.name);
  }
  return names;
}

}  // namespace mcscope::analyzer::anonymize
