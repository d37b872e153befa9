#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kPsnGap{
    "psn-gap", Stage::wire, Severity::info, "A sender's PSNs skip numbers that no capture has",
    "A UD QP has one packet sequence number for everything that it sends, to any group and to unicast "
    "peers. A gap in one group's PSNs is therefore not loss, and it stays outside the ledger.\n\n"
    "A capture at the sender settles it. If you know that the QP sends to this group only, "
    "--assume-contiguous counts the gaps as missing; if the application numbers its messages, use "
    "--sequence."};

inline constexpr FindingKind kSenderRestart{
    "sender-restart", Stage::wire, Severity::warning, "A sender started over",
    "The sender's numbers began again, on the same QP or on a new one that repeats the old one's first "
    "message. mcscope counts that as a new run of messages and not as duplicates.\n\n"
    "Applications that number their messages may see old numbers again and call them duplicates. Give "
    "each run an identifier, or have receivers reset when the sender restarts."};

inline constexpr std::array kFeedKinds{&kPsnGap, &kSenderRestart};

}  // namespace mcscope::analyzer
