#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kQuerierAbsent{
    "querier-absent", Stage::wire, Severity::error, "A membership expired because nobody sent queries",
    "A snooping switch forgets a member unless it reports again, and hosts report again only when a "
    "querier asks. Without queries the traffic stops some minutes after the join (260 s by default), and "
    "comes back when the program restarts.\n\n"
    "It is raised when traffic stops after the last report has run out and no general query was seen in "
    "time. The interval is taken from the queries in the capture.\n\n"
    "Enable an IGMP or MLD querier on that VLAN, or turn snooping off."};

inline constexpr std::array kIpKinds{&kQuerierAbsent};

}  // namespace mcscope::analyzer
