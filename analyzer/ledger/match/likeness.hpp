// How well the logs of a stream without numbers tell its messages apart.
#pragma once

#include <span>

#include "analyzer/ledger/match/message_window.hpp"

namespace mcscope::analyzer {

// Which fields of a log's arrivals are still as at the leader's place.
struct IntactFields {
  bool ip_ids = true;  // a firewall may rewrite them
  bool sums = true;    // a cut frame's comes from a checksum that an adapter may not have finished yet
};

// Of a log, in comparison with the leader's.
struct Likeness {
  size_t index = 0;     // of the window: the finest that both can use
  bool coarse = false;  // what both hold leaves messages alike that one of them tells apart
  bool blind = false;   // it leaves most messages alike, so that only order and time tell them apart
};

ContentKey key_of(const MatchInput& input, std::span<const uint32_t> logs, IntactFields intact);
ContentKey with_word_bits(ContentKey key, const MatchInput& input, std::span<const uint32_t> logs);
// The percentage of a log's first arrivals that the key tells from all earlier ones. Among a few
// neighbours, even their lengths may do that; the window needs more.
enum class Among : uint16_t { neighbours = 64, many = 512 };
int variety_of(const ArrivalLog& log, const ContentKey& key, Among among = Among::many);

}  // namespace mcscope::analyzer
