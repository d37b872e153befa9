// Makes a frame from the decoded fields of another, from the inside out. No header's bytes are copied, so
// what the decoder passes over is gone: options, outer addresses, padding and trailers.
#pragma once

#include "analyzer/anonymize/filler.hpp"
#include "analyzer/anonymize/mads.hpp"

namespace mcscope::analyzer::anonymize {

class FrameBuilder {
 public:
  FrameBuilder(const Analysis& analysis, Aliases& aliases)
      : aliases_(aliases), filler_(analysis, aliases), mads_(aliases) {}

  // Its bytes are valid until the next call.
  wire::Frame like(const wire::Frame& original, FrameRef at);

 private:
  // Starts a frame with zeros for a payload.
  Blank start(size_t held, size_t sent);
  uint8_t* prepend(size_t size);
  Blank held() { return Blank(bytes_).subspan(front_); }

  // Those that return a number give the EtherType of what they made.
  uint16_t add_content(const wire::Packet& packet, FrameRef at);
  uint16_t add_record(const wire::Packet& packet);
  uint16_t add_ip(const wire::Packet& packet, uint8_t protocol);
  uint16_t add_transport(const wire::Packet& packet);
  void add_udp(const wire::Packet& packet, size_t length, uint16_t checksum);
  void add_wide_header(const wire::Packet& packet, const Gid& source, const Gid& destination, uint8_t next);
  void add_local_route(const wire::Packet& packet, uint8_t next);
  uint16_t add_tags(const wire::Packet& packet, uint16_t type);
  void add_ethernet(const wire::Packet& packet, uint16_t type);
  void add_link(const wire::Packet& packet, const wire::Frame& original, uint16_t type);
  void add_erf(const wire::Frame& original, bool ethernet);

  Aliases& aliases_;
  Filler filler_;
  MadCopier mads_;
  Buffer bytes_;
  size_t front_ = 0;
  size_t sent_ = 0;
};

}  // namespace mcscope::analyzer::anonymize
