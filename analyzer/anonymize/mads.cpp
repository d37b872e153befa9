#include "analyzer/anonymize/mads.hpp"

#include "wire/mad/counters.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

namespace mad = wire::mad;

void copy_notice(const FieldCopier& data) {
  constexpr ptrdiff_t kBeforeDetails = 10;
  data.keep(0, kBeforeDetails);
  if (data.holds(0, 32) && mad::Notice::parse({data.from(0), 32})) data.address(16);
}

void copy_smp_data(uint16_t attribute, const FieldCopier& data, mad::SmpData original) {
  constexpr uint16_t kGuidInfo = 0x14, kVlArbitration = 0x18, kLinearForwarding = 0x19;
  constexpr ptrdiff_t kSize = mad::SmpData::extent;
  switch (attribute) {
    case mad::kNodeDescription:
      std::ranges::copy(data.aliases().name("description", mad::node_description(original)), data.to(0));
      break;
    case mad::NodeInfo::kAttribute:
      data.keep(0, 4), data.guid(4), data.guid(12), data.guid(20), data.keep(28, 12);
      break;
    case mad::SwitchInfo::kAttribute: data.keep(0, 20); break;
    case mad::PortInfo::kAttribute: data.prefix(8), data.keep(16, kSize - 16); break;
    case mad::SmInfo::kAttribute: data.guid(0), data.keep(16, 5); break;
    case mad::SlToVl::kAttribute: data.keep(0, 8); break;
    case mad::Notice::kAttribute: copy_notice(data); break;
    case kGuidInfo:
      for (ptrdiff_t at = 0; at < kSize; at += 8) data.guid(at);
      break;
    case mad::PkeyBlock::kAttribute:
      for (ptrdiff_t at = 0; at < kSize; at += 2) data.pkey(at);
      break;
    case kVlArbitration:
    case kLinearForwarding:
    case mad::MftBlock::kAttribute: data.keep(0, kSize); break;
    default: break;
  }
}

void copy_smp(const mad::Header& header, Bytes original, const FieldCopier& fields) {
  const auto smp = mad::Smp::parse(header, original);
  if (!smp) return;
  if (smp->path) {
    constexpr ptrdiff_t kLids = 32, kPath = 128, kReturnPath = 192;
    fields.keep(kLids, 4);
    for (const ptrdiff_t path : {kPath, kReturnPath}) fields.keep(path, std::ssize(*smp->path) + 1);
  }
  // A question's data is whatever its sender's buffer held before.
  if (header.method != mad::method::kGet && header.status == 0)
    copy_smp_data(header.attribute, fields.at(mad::kSmpDataOffset), smp->data);
}

void copy_counters(const mad::Header& header, const FieldCopier& data) {
  const bool answers = header.is_response() && header.status == 0;
  if (header.attribute == mad::kClassPortInfo && answers) data.keep(0, 8);
  if (header.attribute == mad::PortCounters::kAttribute) data.keep(0, answers ? 44 : 4);
  if (header.attribute == mad::PortCounters::kExtendedAttribute) data.keep(0, answers ? 176 : 4);
}

}  // namespace

void MadCopier::copy(const wire::Packet& packet, Blank out) {
  const auto header = mad::Header::parse(packet.payload);
  if (!header) return;
  const FieldCopier fields(packet.payload, out, aliases_);
  constexpr ptrdiff_t kThroughAttribute = 18, kModifier = 20;
  fields.keep(0, kThroughAttribute);
  if (header->is_smp()) {
    fields.keep(kModifier, 4);
    copy_smp(*header, packet.payload, fields);
  } else if (header->management_class == mad::kSaClass) {
    copy_sa(packet, *header, out);
  } else if (header->management_class == mad::kPerformanceClass) {
    copy_counters(*header, fields.at(mad::kPerformanceData));
  }
}

void MadCopier::copy_sa(const wire::Packet& packet, const mad::Header& header, Blank out) {
  const auto sa = mad::SaMessage::parse(packet.payload);
  if (!sa) return;
  constexpr ptrdiff_t kRmpp = 24, kStride = 44, kComponents = 48;
  const FieldCopier fields(packet.payload, out, aliases_);
  fields.keep(kRmpp, 12), fields.keep(kStride, 2), fields.keep(kComponents, 8);
  if (sa->segmented && sa->rmpp_type > mad::SaMessage::kRmppData) return;

  const bool numbered = sa->segmented && sa->segment != 0 && sa->data.size() <= mad::kSaDataSize;
  constexpr size_t kRepeatedHeader = 20;
  const size_t used = numbered && sa->last
                          ? std::max<size_t>(sa->payload_length, kRepeatedHeader) - kRepeatedHeader
                          : SIZE_MAX;
  const Bytes original = sa->data.first(std::min(sa->data.size(), used));
  const FieldCopier data(original, out.subspan(mad::kSaHeaderSize, original.size()), aliases_);
  if (header.attribute == mad::Notice::kAttribute) return copy_notice(data);

  const auto copy_gid = [&](const FieldCopier& gid) {
    if (gid.holds(0, 16)) return gid.address(0);
    if (!numbered) return;
    if (gid.holds(0, 8)) {
      halves_[{packet.dlid, header.low_transaction(), sa->segment + 1}] = be64(gid.from(0));
      return gid.prefix(0);
    }
    const auto half = halves_.find({packet.dlid, header.low_transaction(), sa->segment});
    if (gid.holds(8, 8) && half != halves_.end())
      put_be64(gid.to(8), aliases_.address(Gid::from_halves(half->second, be64(gid.from(8)))).guid());
  };
  const bool members = header.attribute == mad::McMember::kAttribute;
  const bool table = header.method == mad::method::kGetTableResponse;
  const auto stride = static_cast<ptrdiff_t>(table ? sa->record_stride : original.size());
  if ((!members && header.attribute != mad::PathRecord::kAttribute) ||
      stride < static_cast<ptrdiff_t>(members ? mad::McMember::kSize : mad::PathRecord::kSize))
    return;
  // A table's records run on from one segment into the next.
  const auto before = static_cast<ptrdiff_t>(table && numbered ? (sa->segment - 1) * mad::kSaDataSize : 0);
  for (ptrdiff_t start = -(before % stride); start < std::ssize(original); start += stride) {
    const FieldCopier record = data.at(start);
    if (members) {
      copy_gid(record), copy_gid(record.at(16));
      record.qkey(32), record.keep(36, 4), record.pkey(40), record.keep(42, 8);
    } else {
      record.opaque(0), copy_gid(record.at(8)), copy_gid(record.at(24));
      record.keep(40, 10), record.pkey(50), record.keep(52, 6);
    }
  }
}

}  // namespace mcscope::analyzer::anonymize
