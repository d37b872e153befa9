// Gives each missing or doubled message its cause.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/ledger/misdeliveries.hpp"

namespace mcscope::analyzer {

// The stream's rows with the causes of the messages in the log, whose pass began at message `pass_start`.
// The order of precedence is:
//   1. the packet came damaged;
//   2. for a QP, whatever befell the message at its port;
//   3. the domains, in the order of domains/domains.cpp;
//   4. a join that had not taken effect yet;
//   5. the fabric, if the message was seen to leave its sender and did not reach the port, unless a domain
//      answered `unexplained` because it knows another suspect.
// What is left is `unexplained`.
std::vector<Row> with_causes(const Analysis& analysis, StreamId stream, const MisdeliveryLog& log,
                             uint64_t pass_start);

}  // namespace mcscope::analyzer
