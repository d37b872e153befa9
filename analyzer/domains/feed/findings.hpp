#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/feed/lines.hpp"

namespace mcscope::analyzer {

void diagnose_gaps(const Analysis& analysis, const std::vector<Lines>& pairs, Conclusions& out);
void ask_about_counters(const Analysis& analysis, Conclusions& out);
void diagnose_silence_of_feeds(const Analysis& analysis, Conclusions& out);
// `spared` is what the line lacks and another carried.
void ask_about_handovers(const Analysis& analysis, const Line& line, const std::vector<NumberGap>& spared,
                         Conclusions& out);
void ask_about_sessions(const Analysis& analysis, Conclusions& out);
void diagnose_senders(const Analysis& analysis, Conclusions& out);

// "239.1.1.1:5000 from 10.0.0.1 leads by 120 us, and was first for 97%"
std::string lead_text(const Analysis& analysis, const Lines& lines);

Table feeds_table(const Analysis& analysis);
Table lines_table(const Analysis& analysis, const std::vector<Lines>& pairs);
void add_feeds_json(const Analysis& analysis, const std::vector<Lines>& pairs, JsonWriter& report);

}  // namespace mcscope::analyzer
