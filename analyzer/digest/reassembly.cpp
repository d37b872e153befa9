#include "analyzer/digest/reassembly.hpp"

#include <algorithm>

namespace mcscope::analyzer {

const Reassembly::Datagram* Reassembly::add(const wire::Packet& packet, const wire::Frame& frame, Time time,
                                            FrameRef at, uint32_t interface) {
  constexpr size_t kMostAssemblies = 4096;
  constexpr Duration kPatience = 2 * kSecond;
  if (assemblies_.size() >= kMostAssemblies) {
    absl::erase_if(assemblies_, [&](const auto& held) {
      const bool old = at.frame - held.second.at.frame > kMostAssemblies / 2;
      if (old) give_up(held.first, held.second);
      return old;
    });
  }
  fragments_ = fragments_.with({time, time});
  const uint64_t vantage =
      uint64_t{interface} << 32 | uint64_t{packet.vlan} << 8 | static_cast<uint8_t>(packet.direction);
  const auto [found, is_new] =
      assemblies_.try_emplace({packet.source, packet.destination, packet.ip_id, vantage});
  Assembly& assembly = found->second;
  // Random IP IDs come again within seconds.
  constexpr Duration kFragmentsApart = 10 * kMillisecond;
  const bool awaits_first = !assembly.pieces.empty() && assembly.pieces.front().offset != 0;
  const bool reused = packet.fragment_offset == 0 && assembly.first && !awaits_first &&
                      time - assembly.when.to > kFragmentsApart && !assembly.begins_with(packet, frame);
  if (is_new || reused || time - assembly.when.from > kPatience) {
    give_up(found->first, assembly);
    assembly = {};
  }
  if (assembly.pieces.empty()) {
    assembly.when.from = time;
    assembly.at = at;
  }
  assembly.when.to = time;

  auto* piece = std::ranges::lower_bound(assembly.pieces, packet.fragment_offset, {}, &Piece::offset);
  if (piece == assembly.pieces.end() || piece->offset != packet.fragment_offset) {
    piece = assembly.pieces.insert(piece,
                                   {packet.fragment_offset, !packet.more_fragments, packet.fragment_length});
    assembly.bytes += packet.fragment_length;
  }
  ++piece->copies;
  if (packet.fragment_offset == 0) {
    constexpr size_t kEnoughForDigestAndSequence = 2048;
    const Bytes kept = packet.payload.first(std::min(packet.payload.size(), kEnoughForDigestAndSequence));
    assembly.first = Datagram{packet, frame.summary, at};
    assembly.first->packet.icrc_span = {};
    assembly.first_payload.assign(kept.begin(), kept.end());
  }
  constexpr uint32_t kUdpHeaderSize = 8;
  if (!assembly.first || assembly.pieces.front().offset != 0 ||
      assembly.bytes < assembly.first->packet.payload_length + kUdpHeaderSize)
    return nullptr;

  // What came twice is the start of a second copy.
  for (Piece& used : assembly.pieces) {
    if (--used.copies == 0) assembly.bytes -= used.length;
  }
  const auto is_spent = [](const Piece& used) { return used.copies == 0; };
  assembly.pieces.erase(std::remove_if(assembly.pieces.begin(), assembly.pieces.end(), is_spent),
                        assembly.pieces.end());
  assembly.completed = true;
  assembly.first->packet.payload = assembly.first_payload;
  return &*assembly.first;
}

bool Reassembly::Assembly::begins_with(const wire::Packet& packet, const wire::Frame& frame) const {
  if (!first || first->packet.payload_length != packet.payload_length) return false;
  if (first->summary && frame.summary)
    return first->summary->fingerprint.body == frame.summary->fingerprint.body;
  return packet.payload.size() < first_payload.size() ||
         std::ranges::equal(first_payload, packet.payload.first(first_payload.size()));
}

std::optional<PartialDatagram> Reassembly::remains_of(const Key& key, const Assembly& assembly) {
  if (assembly.pieces.empty() || assembly.completed) return std::nullopt;
  const bool first = assembly.pieces.front().offset == 0;
  const bool last = assembly.pieces.back().last;
  return PartialDatagram{.source = std::get<0>(key),
                         .group = std::get<1>(key),
                         .when = assembly.when,
                         .at = assembly.at,
                         .has_first = first,
                         .has_middle = assembly.pieces.size() > (first ? 1U : 0U) + (last ? 1U : 0U),
                         .has_last = last};
}

void Reassembly::give_up(const Key& key, const Assembly& assembly) {
  constexpr size_t kMostApart = 1 << 15;
  const auto remains = remains_of(key, assembly);
  if (!remains || given_up_.size() >= 2 * kMostApart) return;
  if (given_up_.size() < kMostApart) return given_up_.push_back(*remains);
  const auto [index, is_new] = folded_.try_emplace({remains->source, remains->group}, given_up_.size());
  if (is_new) return given_up_.push_back(*remains);
  PartialDatagram& many = given_up_[index->second];
  ++many.count;
  many.when = many.when.with(remains->when);
  many.at = std::min(many.at, remains->at);
  many.has_first |= remains->has_first;
  many.has_middle |= remains->has_middle;
  many.has_last |= remains->has_last;
}

std::vector<PartialDatagram> Reassembly::partial(const Interval& frames) const {
  constexpr Duration kEdge = 2 * kMillisecond;  // fragments come back to back
  std::vector<PartialDatagram> all = given_up_;
  for (const auto& [key, assembly] : assemblies_) {
    if (const auto remains = remains_of(key, assembly)) all.push_back(*remains);
  }
  std::erase_if(all, [&](const PartialDatagram& one) {
    const bool cut_at_start =
        !one.has_first && one.when.from == fragments_.from && one.when.from - frames.from < kEdge;
    const bool cut_at_end = !one.has_last && one.when.to == fragments_.to && frames.to - one.when.to < kEdge;
    return one.count == 1 && (cut_at_start || cut_at_end);
  });
  all.insert(all.end(), restored_.begin(), restored_.end());
  std::ranges::sort(all, {}, &PartialDatagram::at);
  return all;
}

}  // namespace mcscope::analyzer
