#pragma once

#include "analyzer/domains/socket/domain.hpp"

namespace mcscope::analyzer {

// A "socket" step for each socket that was dropping when the message reached its host.
std::vector<Journey::Step> socket_steps(const Analysis& analysis, const Stream& stream,
                                        const MessageRecord& message);

}  // namespace mcscope::analyzer
