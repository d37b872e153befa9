#include "analyzer/domains/host/state/partitions.hpp"

namespace mcscope::analyzer::host {
namespace {

std::optional<LimitedMember> limited_member(const FabricState& fabric, const Gid& gid, uint16_t pkey,
                                            Time time) {
  constexpr uint16_t kFull = 0x8000;
  const auto ref = fabric.port_of(gid);
  if (!ref) return std::nullopt;
  std::optional<LimitedMember> found;
  for (const auto& [block, history] : fabric.port(*ref)->pkey_blocks) {
    const auto* held = history.near(time);
    for (const uint16_t key : held->value) {
      if (key == (pkey | kFull)) return std::nullopt;
      if ((key | kFull) == (pkey | kFull)) found = {gid, key, held->at};
    }
  }
  return found;
}

}  // namespace

std::optional<LimitedMember> limited_sender(const Analysis& analysis, const Stream& stream) {
  if (!analysis.fabric) return std::nullopt;
  const auto gid = sender_port_of(*analysis.fabric, stream);
  if (!gid || !analysis.fabric->port_of(*gid)) return std::nullopt;
  const FabricGroup* group = group_of(*analysis.fabric, stream);
  const GroupLife* life = group != nullptr ? group->life_at(stream.when.to) : nullptr;
  const auto pkey = life != nullptr && life->has(wire::mad::component::kPkey)
                        ? life->record.pkey
                        : pkey_of(group != nullptr ? group->mgid : stream.mgid);
  return pkey ? limited_member(*analysis.fabric, *gid, *pkey, stream.when.to) : std::nullopt;
}

std::optional<LimitedMember> limited_receiver(const Analysis& analysis, const Stream& stream,
                                              const LimitedMember& sender, PointId point) {
  const auto own = analysis.fabric->gid_by_point.find(point);
  if (own == analysis.fabric->gid_by_point.end() || own->second.guid() == sender.gid.guid())
    return std::nullopt;
  // A cable, or a sniffer, shows what the port goes on to discard.
  const bool got_past = std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& sighting) {
    const Place& place = analysis.places[sighting.place];
    return place.point == point && (place.kind != PlaceKind::wire || !sighting.markings[0].marking.dlid);
  });
  if (got_past) return std::nullopt;
  return limited_member(*analysis.fabric, own->second, sender.pkey, stream.when.to);
}

}  // namespace mcscope::analyzer::host
