#pragma once

#include "analyzer/domains/socket/account.hpp"

namespace mcscope::analyzer {

// A "socket" step for each socket that reads the stream or was meant to.
std::vector<Journey::Step> socket_steps(const Analysis& analysis, const std::vector<HostAccount>& accounts,
                                        const Stream& stream, const MessageRecord& message);

}  // namespace mcscope::analyzer
