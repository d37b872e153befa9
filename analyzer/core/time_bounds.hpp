// The ledger takes kForever for "no more arrivals", so no arrival may reach it, on any clock.
#pragma once

#include "base/time.hpp"

namespace mcscope::analyzer {

// In 2106, just past the last time that pcap can hold. Later stamps count as this.
constexpr Time kLatestStamp = 4'300'000'000 * kSecond;
// On the common clock. It leaves room for a clock that starts in 1970, and none for offsets to overflow.
constexpr Time kEarliestCommon = kAlways / 16;
// Another tool does not say when its clock was set back, but no queue reorders frames by this much.
constexpr Duration kSetBack = 10 * kSecond;

}  // namespace mcscope::analyzer
