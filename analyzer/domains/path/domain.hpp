// What the way between the ports did to the messages, where no other domain knows why.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kPathDomain;

void diagnose_losses(const Analysis& analysis, Conclusions& out);
void diagnose_copies_and_order(const Analysis& analysis, Conclusions& out);
void diagnose_delays(const Analysis& analysis, Conclusions& out);
void diagnose_late_joins(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
