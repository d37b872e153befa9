#pragma once

#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

void diagnose_losses(const Analysis& analysis, Conclusions& out);
void diagnose_copies_and_order(const Analysis& analysis, Conclusions& out);
void diagnose_senders(const Analysis& analysis, Conclusions& out);
void diagnose_ip_membership(const Analysis& analysis, Conclusions& out);

// Whether this place's findings are its own. A QP merely inherits what happened at its port, and a mirror
// stands in for the wire only where that was not captured.
bool speaks_for_itself(const Analysis& analysis, const Row& row);

}  // namespace mcscope::analyzer
