#include "analyzer/domains/domains.hpp"

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/feed/domain.hpp"
#include "analyzer/domains/host/domain.hpp"
#include "analyzer/domains/ip/domain.hpp"
#include "analyzer/domains/link/domain.hpp"
#include "analyzer/domains/mirror/domain.hpp"
#include "analyzer/domains/path/domain.hpp"
#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/recording/domain.hpp"
#include "analyzer/domains/socket/domain.hpp"
#include "analyzer/domains/subnet/domain.hpp"

namespace mcscope::analyzer {
namespace {

// This is the order of precedence among causes. A missing membership or route comes before what the host did,
// and both come before counters, which cover all traffic and name no packet. A gap in a feed's numbers is
// blamed on what lies upstream only if nothing else explains it.
constexpr std::array kDomains{&kMirrorDomain, &kRecordingDomain, &kPathDomain, &kSubnetDomain, &kHostDomain,
                              &kSocketDomain, &kIpDomain,        &kLinkDomain, &kQosDomain,    &kFeedDomain};

}  // namespace

std::vector<std::shared_ptr<Domain>> make_domains(const Analysis& analysis) {
  std::vector<std::shared_ptr<Domain>> domains;
  for (const DomainType* type : kDomains) domains.push_back(type->make(analysis));
  return domains;
}

std::string text_format_of(const TextInput& text) {
  for (const DomainType* type : kDomains) {
    if (type->text_format == nullptr) continue;
    if (std::string format = type->text_format(text); !format.empty()) return format;
  }
  return {};
}

const std::vector<const FindingKind*>& finding_kinds() {
  static const auto all = [] {
    std::vector<const FindingKind*> kinds(kSharedKinds.begin(), kSharedKinds.end());
    for (const DomainType* type : kDomains) kinds.insert(kinds.end(), type->kinds.begin(), type->kinds.end());
    std::ranges::stable_sort(kinds, {}, &FindingKind::stage);
    return kinds;
  }();
  return all;
}

const FindingKind* finding_kind(std::string_view code) {
  const auto found = std::ranges::find(finding_kinds(), code, &FindingKind::code);
  return found == finding_kinds().end() ? nullptr : *found;
}

}  // namespace mcscope::analyzer
