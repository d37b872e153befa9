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

inline constexpr FindingKind kUpstreamLoss{
    "upstream-loss", Stage::feed, Severity::error, "A feed's numbers skip messages that no capture has",
    "The feed numbers its messages, and some numbers came to none of the captures. They were lost before the "
    "first capture, or never sent. The count is in the feed's own numbers, which its receivers log; a "
    "message that several captures or both lines lack counts once.\n\n"
    "Capture nearer the sender to find where they go. If the losses follow bursts, a buffer on the way is "
    "too small for them. If the stream was taken for the wrong protocol, say so with --sequence GROUP=none."};

inline constexpr FindingKind kLineLoss{
    "line-loss", Stage::feed, Severity::warning, "One line of a feed missed what the other carried",
    "The feed comes twice, on an A and a B line, and one of them lacks messages that the other delivered. A "
    "receiver that listens to both lost nothing, but had no spare at that moment.\n\n"
    "Look at the part of that line's path that the other line does not share. Lines are paired when they "
    "carry the same messages under the same numbers; --lines A,B names a pair that was not recognised."};

inline constexpr FindingKind kFeedSilent{
    "feed-silent", Stage::feed, Severity::error,
    "A wanted feed is absent, or stopped while the capture went on",
    "No input holds a message of a group that --expect names, or a feed stopped at every point while a "
    "member of its group was still being watched. Nothing is counted as missing, because nothing shows that "
    "more was sent.\n\n"
    "A feed has stopped when it is silent for at least 3 seconds, and for ten times its longest silence so "
    "far, or three times if it is expected or its protocol has heartbeats. If it is expected or has sent a "
    "heartbeat, an earlier silence counts for at most 10 seconds or a hundred usual gaps, whichever is "
    "longer.\n\n"
    "A leave explains the silence, and so does a "
    "protocol's end of session. So does the sender's own capture, unless the feed is expected or has "
    "heartbeats. Without either of those the finding is information and the verdict is inconclusive, since "
    "the sender may simply have finished.\n\n"
    "Check that the sender is running, and capture there. If it still sends, look at the switches and "
    "routers between: snooping, the querier, and the multicast route."};

inline constexpr std::array kFeedKinds{&kFeedSilent, &kUpstreamLoss, &kLineLoss, &kPsnGap, &kSenderRestart};

}  // namespace mcscope::analyzer
