#pragma once

#include "wire/capture_reader.hpp"
#include "wire/event.hpp"
#include "wire/packet.hpp"

namespace mcscope::test {

// A capture file, read back whole.
class Written {
 public:
  struct Stored {
    Buffer bytes;
    wire::ReadFrame frame;

    wire::Packet decode() const {
      return wire::decode({.bytes = bytes, .wire_length = frame.wire_length, .link = frame.link});
    }
  };

  explicit Written(const std::string& path) {
    wire::CaptureReader reader(path);
    while (const wire::ReadFrame* frame = reader.next()) {
      Stored stored{Buffer(frame->bytes.begin(), frame->bytes.end()), *frame};
      (stored.decode().kind == wire::Kind::event ? events_ : packets).push_back(std::move(stored));
    }
    interfaces = reader.interfaces();
  }

  template <class Record>
  std::vector<std::pair<Time, Record>> records() const {
    std::vector<std::pair<Time, Record>> found;
    for (const Stored& stored : events_) {
      const auto event = wire::Event::parse(stored.decode().payload);
      if (const auto record = event ? event->as<Record>() : std::nullopt)
        found.emplace_back(stored.frame.time, *record);
    }
    return found;
  }

  std::vector<Stored> packets;
  std::vector<wire::InterfaceInfo> interfaces;

 private:
  std::vector<Stored> events_;
};

}  // namespace mcscope::test
