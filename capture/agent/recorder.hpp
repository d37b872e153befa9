// Where evidence that is not a captured packet goes.
#pragma once

#include "wire/event.hpp"
#include "wire/frame.hpp"

namespace mcscope::capture {

// A MAD that was copied inside a host, with the addresses that the tap was told. Unknown LIDs are 0.
struct TappedMad {
  Time time = 0;
  wire::Direction direction = wire::Direction::unknown;
  Bytes mad;  // from its common header; a reassembled RMPP message is stored as its segments
  uint16_t slid = 0;
  uint16_t dlid = 0;
  uint32_t source_qpn = 1;
  uint32_t destination_qpn = 1;
  uint8_t sl = 0;
  uint16_t pkey = 0xffff;
  std::string_view port;  // DEVICE:PORT; each gets an interface of its own
};

// Any thread may call these. They lock and allocate, so they are not for every packet. They never throw for a
// failed write: that ends the recording, whose owner reports it.
class Recorder {
 public:
  virtual ~Recorder() = default;

  template <class Record>
  void record(Time time, Record event) {
    record_frame(time, wire::event_frame(std::move(event)));
  }
  template <class Record>
  void record(Record event) {
    record(wall_clock(), std::move(event));
  }

  // `frame` comes from wire::event_frame().
  virtual void record_frame(Time time, Bytes frame) = 0;
  // Written as ERF with made-up headers, and with its M_Key and SM_Key blanked.
  virtual void record_mad(const TappedMad& mad) = 0;
};

}  // namespace mcscope::capture
