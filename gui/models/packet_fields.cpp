#include "gui/models/packet_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "wire/event.hpp"
#include "wire/mad/sa.hpp"
#include "wire/mad/smp.hpp"
#include "wire/packet.hpp"

namespace mcscope::gui {
namespace {

using wire::Kind;
namespace mad = wire::mad;

std::string hex(uint64_t value, int digits) { return fmt::format("0x{:0{}x}", value, digits); }

// A branch of the tree of fields.
struct Section {
  Node node;

  explicit Section(std::string title, std::string value = {}) {
    node.cells = {{std::move(title)}, {std::move(value)}};
  }
  Section& add(std::string_view name, std::string value) {
    node.children.push_back({.cells = {{std::string(name)}, {std::move(value)}}});
    return *this;
  }
  Section& add(std::string_view name, uint64_t value) { return add(name, std::to_string(value)); }
};

void cover(Node& node, Bytes part, Bytes whole) {
  if (part.empty()) return;
  node.offset = part.data() - whole.data();
  node.length = part.size();
}

class FieldLister : public wire::FieldVisitor {
 public:
  struct Field {
    uint8_t number;
    std::string_view name;
    wire::FieldValue value;
  };
  std::vector<Field> fields;

 protected:
  bool visit(uint8_t number, std::string_view name, wire::FieldValue& value, bool /*present*/) override {
    fields.push_back({number, name, value});
    return false;
  }
};

// Reads one field of a record whose struct is not known here.
template <class T>
std::string field_text(const wire::Event& event, uint8_t number, T value) {
  event.read([&](wire::FieldVisitor& visit) { visit(number, "", value); });
  if constexpr (std::is_same_v<T, Gid>) {
    return value.short_text();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return printable(value);
  } else if constexpr (std::is_same_v<T, Buffer>) {
    return counted(value.size(), "byte");
  } else {
    return std::to_string(value);
  }
}

Section event_section(const wire::Packet& packet, Bytes frame) {
  const auto event = wire::Event::parse(packet.payload);
  if (!event) return Section("Event record", "damaged, or not mcscope's");
  const auto type = std::ranges::find(wire::event_types(), event->type(), &wire::EventType::type);
  if (type == wire::event_types().end())
    return Section("Event record", fmt::format("type {}", event->type()));
  Section section("Event record", std::string(type->name));
  FieldLister lister;
  type->fields(lister);
  for (const FieldLister::Field& field : lister.fields) {
    const auto bytes = event->field(field.number);
    if (!bytes) continue;
    section.add(
        field.name,
        std::visit([&](const auto& value) { return field_text(*event, field.number, value); }, field.value));
    cover(section.node.children.back(), *bytes, frame);
  }
  return section;
}

std::string attribute_name(const mad::Header& header) {
  static const std::map<uint16_t, const char*> kSubnet{
      {mad::kNodeDescription, "NodeDescription"},
      {mad::NodeInfo::kAttribute, "NodeInfo"},
      {mad::SwitchInfo::kAttribute, "SwitchInfo"},
      {mad::PortInfo::kAttribute, "PortInfo"},
      {mad::PkeyBlock::kAttribute, "P_KeyTable"},
      {mad::SlToVl::kAttribute, "SLtoVLMappingTable"},
      {mad::MftBlock::kAttribute, "MulticastForwardingTable"},
      {mad::SmInfo::kAttribute, "SMInfo"}};
  static const std::map<uint16_t, const char*> kAdministration{{mad::McMember::kAttribute, "MCMemberRecord"},
                                                               {mad::PathRecord::kAttribute, "PathRecord"},
                                                               {mad::Notice::kAttribute, "Notice"}};
  if (header.is_smp() && kSubnet.contains(header.attribute)) return kSubnet.at(header.attribute);
  if (header.management_class == mad::kSaClass && kAdministration.contains(header.attribute)) {
    return kAdministration.at(header.attribute);
  }
  return "attribute " + hex(header.attribute, 4);
}

void add_sa_record(Section& section, const mad::Header& header, const mad::SaMessage& message) {
  if (message.segmented && !message.first) return;
  std::string& summary = section.node.cells[1].text;
  if (const auto member = mad::McMember::parse(message.data);
      member && header.attribute == member->kAttribute) {
    if (!member->mgid.empty()) summary += " " + group_text(member->mgid);
    section.add("Components", mad::components_text(message.component_mask)).add("MGID", member->mgid.text());
    section.add("PortGID", member->port_gid.text())
        .add("JoinState", mad::join_state_text(member->join_state));
    section.add("MLID", hex(member->mlid, 4))
        .add("P_Key", hex(member->pkey, 4))
        .add("Q_Key", hex(member->qkey, 8));
    section.add("MTU", mad::mtu_text(member->mtu))
        .add("Rate", mad::rate_text(member->rate))
        .add("SL", member->sl);
  }
  if (const auto path = mad::PathRecord::parse(message.data); path && header.attribute == path->kAttribute) {
    section.add("SGID", path->source.text()).add("DGID", path->destination.text());
    section.add("P_Key", hex(path->pkey, 4)).add("SL", path->sl).add("MTU", mad::mtu_text(path->mtu));
  }
}

Section mad_section(const wire::Packet& packet) {
  const auto header = mad::Header::parse(packet.payload);
  if (!header) return Section("MAD", "cut, or of an unknown version");
  const std::string_view known = mad::method_name(header->method);
  const std::string method = known.empty() ? "method " + hex(header->method, 2) : std::string(known);
  Section section("MAD", method + " " + attribute_name(*header));
  if (header->status != 0) section.node.cells[1].text += " (" + mad::status_text(header->status) + ")";
  section.add("Class", hex(header->management_class, 2)).add("Transaction", hex(header->transaction, 16));
  section.add("Status", hex(header->status, 4) + ", " + mad::status_text(header->status));
  section.add("Modifier", hex(header->modifier, 8));
  if (header->management_class != mad::kSaClass) return section;
  if (const auto message = mad::SaMessage::parse(packet.payload)) add_sa_record(section, *header, *message);
  return section;
}

std::string protocol_of(const wire::Packet& packet) {
  switch (packet.kind) {
    case Kind::other: return "other";
    case Kind::malformed: return "malformed";
    case Kind::truncated: return "truncated";
    case Kind::mad: return "MAD";
    case Kind::cnp: return "CNP";
    case Kind::udp_multicast: return packet.ipoib ? "UDP (IPoIB)" : "UDP";
    case Kind::igmp: return "IGMP";
    case Kind::mld: return "MLD";
    case Kind::pim: return "PIM";
    case Kind::pause: return "Pause";
    case Kind::lldp: return "LLDP";
    case Kind::event: return "Event";
    case Kind::rdma_multicast:
    case Kind::rdma_unicast: break;
  }
  if (packet.transport == wire::Transport::infiniband) return "InfiniBand";
  return packet.transport == wire::Transport::roce_v1 ? "RoCEv1" : "RoCEv2";
}

const char* membership_message(uint8_t type) {
  switch (type) {
    case 0x11:
    case 130: return "Membership query";
    case 0x17:
    case 132: return "Leave";
    default: return "Membership report";
  }
}

std::string info_of(const wire::Packet& packet, Bytes frame) {
  switch (packet.kind) {
    case Kind::rdma_multicast:
      return fmt::format("PSN {} from QP {}, {}", packet.psn, packet.source_qpn,
                         counted(packet.payload_length, "byte"));
    case Kind::rdma_unicast:
      return fmt::format("PSN {} to QP {}, opcode {}", packet.psn, packet.destination_qpn,
                         hex(packet.opcode, 2));
    case Kind::udp_multicast:
      if (packet.fragment_offset != 0) return fmt::format("Fragment at byte {}", packet.fragment_offset);
      return fmt::format("Port {} to {}, {}", packet.source_port, packet.destination_port,
                         counted(packet.payload_length, "byte"));
    case Kind::igmp:
    case Kind::mld: return packet.payload.empty() ? "" : membership_message(packet.payload[0]);
    case Kind::mad: return mad_section(packet).node.cells[1].text;
    case Kind::event: {
      const Node record = event_section(packet, frame).node;
      std::string text = record.cells[1].text;
      for (const Node& field : record.children)
        text += "  " + field.cells[0].text + "=" + field.cells[1].text;
      return text;
    }
    default: return {};
  }
}

std::string address_text(const Gid& gid, uint16_t lid, Mac mac) {
  if (!gid.empty()) return gid.short_text();
  if (lid != 0) return fmt::format("LID {}", lid);
  return mac != 0 ? mac_text(mac) : "";
}

Section link_section(const wire::Packet& packet) {
  if (packet.transport == wire::Transport::infiniband) {
    Section link("Local route");
    return link.add("SLID", packet.slid)
        .add("DLID", hex(packet.dlid, 4))
        .add("SL", packet.sl)
        .add("VL", packet.vl);
  }
  Section link("Link", packet.ipoib ? "IPoIB" : packet.tags ? "tagged" : "untagged");
  if (packet.source_mac) link.add("Source", mac_text(packet.source_mac));
  if (packet.destination_mac) link.add("Destination", mac_text(packet.destination_mac));
  if (packet.tags) link.add("VLAN", packet.vlan).add("PCP", packet.pcp);
  if (!packet.ipoib_mgid.empty()) link.add("MGID", packet.ipoib_mgid.text());
  return link;
}

}  // namespace

PacketSummary summarise(const wire::Frame& frame) {
  const wire::Packet packet = wire::decode(frame);
  if (packet.kind == Kind::event) return {{}, {}, protocol_of(packet), info_of(packet, frame.bytes)};
  return {address_text(packet.source, packet.slid, packet.source_mac),
          address_text(packet.destination, packet.dlid, packet.destination_mac), protocol_of(packet),
          info_of(packet, frame.bytes)};
}

std::vector<Node> field_nodes(const StoredFrame& stored) {
  const wire::Frame frame = stored.frame();
  const wire::Packet packet = wire::decode(frame);
  std::vector<Node> nodes;
  // The innermost layer comes first: it is what the frame is about.
  if (packet.kind == Kind::event) nodes.push_back(event_section(packet, frame.bytes).node);
  if (packet.kind == Kind::mad) nodes.push_back(mad_section(packet).node);
  if (!nodes.empty()) cover(nodes.back(), packet.payload, frame.bytes);
  if (packet.transport != wire::Transport::none) {
    Section transport("Transport", "opcode " + hex(packet.opcode, 2));
    transport.add("PSN", packet.psn).add("P_Key", hex(packet.pkey, 4));
    transport.add("Destination QP", hex(packet.destination_qpn, 6));
    if (packet.is_datagram()) transport.add("Source QP", packet.source_qpn).add("Q_Key", hex(packet.qkey, 8));
    nodes.push_back(transport.node);
  }
  if (packet.destination_port != 0) {
    nodes.push_back(
        Section("UDP", fmt::format("port {} to {}", packet.source_port, packet.destination_port)).node);
  }
  if (!packet.destination.empty()) {
    Section network("Network");
    network.add("Source", packet.source.short_text()).add("Destination", packet.destination.short_text());
    network.add("DSCP", packet.dscp()).add("ECN", packet.ecn()).add("Hop limit", packet.hop_limit);
    nodes.push_back(network.node);
  }
  if (packet.kind != Kind::event) nodes.push_back(link_section(packet).node);
  if (packet.kind != Kind::event && packet.kind != Kind::mad && packet.payload_length != 0) {
    nodes.push_back(Section("Payload", fmt::format("{}, {} captured", counted(packet.payload_length, "byte"),
                                                   packet.payload.size()))
                        .node);
    cover(nodes.back(), packet.payload, frame.bytes);
  }
  Section whole("Frame", std::to_string(stored.header.number));
  whole.add("Stamped", rfc3339(frame.time))
      .add("Length", frame.wire_length)
      .add("Captured", frame.bytes.size());
  if (frame.direction != wire::Direction::unknown) {
    whole.add("Direction", frame.direction == wire::Direction::in ? "in" : "out");
  }
  nodes.push_back(whole.node);
  return nodes;
}

std::string display_filter(const StoredFrame& stored) {
  const wire::Packet packet = wire::decode(stored.frame());
  if (packet.kind != Kind::rdma_multicast) return fmt::format("frame.number == {}", stored.header.number);
  const std::string message =
      fmt::format("infiniband.deth.srcqp == {} && infiniband.bth.psn == {}", packet.source_qpn, packet.psn);
  if (packet.transport != wire::Transport::roce_v2) {
    return fmt::format("infiniband.grh.sgid == {} && infiniband.grh.dgid == {} && {}", packet.source.text(),
                       packet.destination.text(), message);
  }
  return fmt::format("{0}.src == {1} && {0}.dst == {2} && {3}", packet.source.is_ipv4() ? "ip" : "ipv6",
                     packet.source.short_text(), packet.destination.short_text(), message);
}

std::string display_filter(const analyzer::Finding& finding, InputId input) {
  constexpr size_t kMostFrames = 100;
  std::set<uint64_t> frames;
  const auto take = [&](const FrameRef& at) {
    if (at.input == input && at.frame != 0 && frames.size() < kMostFrames) frames.insert(at.frame);
  };
  for (const analyzer::Evidence& evidence : finding.evidence) take(evidence.at);
  for (const FrameRef& frame : finding.frames) take(frame);
  std::string list;
  for (const uint64_t frame : frames) list += (list.empty() ? "" : ", ") + std::to_string(frame);
  return list.empty() ? list : "frame.number in {" + list + "}";
}

Selection selection_of_frame(const Scene& scene, InputId input, const StoredFrame& stored) {
  const Analysis& analysis = *scene.analysis;
  Selection selection{.frame = FrameRef{input, stored.header.number}};
  if (!analysis.inputs[input].text_format.empty()) return selection;
  selection.time = common_time(analysis, input, stored.header);
  if (const auto* point = point_of(analysis, input, stored.header)) {
    selection.place = static_cast<PlaceId>(point - analysis.points.data());
  }
  const wire::Packet packet = wire::decode(stored.frame());
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const analyzer::Stream& stream = analysis.streams[id];
    if (stream.source != packet.source || stream.group != packet.destination) continue;
    const bool same_ports = stream.source_port.value_or(packet.source_port) == packet.source_port &&
                            stream.group_port == packet.destination_port;
    if (packet.kind == Kind::rdma_multicast ? stream.qpn != packet.source_qpn : !same_ports) continue;
    selection.stream = id;
    selection.group = stream.mgid;
    if (stream.qpn || stream.source_port) break;  // a stream of many ports yields to the port's own
  }
  return selection;
}

}  // namespace mcscope::gui
