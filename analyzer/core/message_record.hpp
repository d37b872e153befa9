#pragma once

#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

// One message and what became of it at each of its stream's places.
struct MessageRecord {
  struct AtPlace {
    PlaceId place = 0;
    Outcome outcome = Outcome::received;  // received, missing, not_member or unknown
    Code cause;                           // why it is absent, or why it has extra copies
    bool reordered = false;
    Time time = 0;  // of the first copy
    FrameRef frame;
    std::vector<FrameRef> extra_copies;
    std::vector<FrameRef> capture_duplicates;
  };

  uint64_t index = 0;              // in the stream, from 0
  std::optional<uint64_t> number;  // PSN or sequence number, as on the wire
  uint64_t count = 1;              // part of a wide gap stands for this many numbers
  Time time = 0;
  uint32_t length = 0;
  std::vector<AtPlace> places;
};

// One message's way: join, route, send, each wire, each QP.
struct Journey {
  struct Step {
    enum class State : uint8_t { ok, failed, doubled, unknown, not_wanted };

    std::string_view stage;  // "join", "route", "send", "wire" or "qp"
    std::string where;
    State state = State::ok;
    std::string text;
    std::optional<PlaceId> place;
    Code cause;
    std::optional<Time> time;
    std::vector<FrameRef> frames;
  };

  StreamId stream = 0;
  MessageRecord message;
  std::vector<Step> steps;
};

}  // namespace mcscope::analyzer
