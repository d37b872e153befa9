// What a stream's own numbers say.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kFeedDomain;

void diagnose_silence_of_feeds(const Analysis& analysis, Conclusions& out);
void ask_about_sessions(const Analysis& analysis, Conclusions& out);
void diagnose_senders(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
