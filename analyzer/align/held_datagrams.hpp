#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// IPoIB holds a sender's datagrams until its join is answered, and then hands them to the interface again.
// Without an IP ID, as in IPv6, that looks like a second send. This takes such repeats out of the sender's
// log where no receiver got them twice. It also notes what the sender had no room to hold. `udp_only` is the
// Alignment's.
void drop_held_repeats(const Analysis& analysis, const std::vector<bool>& udp_only,
                       std::vector<StreamLogs>& streams, Spool& spool);

}  // namespace mcscope::analyzer
