#include "capture/doctor/test_feed.hpp"

#include <algorithm>
#include <random>

#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {
namespace {

class Tally {
 public:
  Tally(uint64_t round, uint32_t messages) : round_(round), seen_(messages) {}

  void add(Bytes payload) {
    if (payload.size() != sizeof(TestMessage)) return;
    const auto message = load<TestMessage>(payload.data());
    if (message.round != round_ || message.number >= seen_.size()) return;
    ++(seen_[message.number] ? repeats_ : distinct_);
    seen_[message.number] = true;
  }
  uint32_t distinct() const { return distinct_; }
  uint32_t repeats() const { return repeats_; }

 private:
  uint64_t round_;
  std::vector<bool> seen_;
  uint32_t distinct_ = 0, repeats_ = 0;
};

}  // namespace

Round run_round(TestFeed& feed, Source* capture, uint32_t messages) {
  constexpr uint32_t kWindow = 20;  // sent before the copies are awaited
  constexpr Duration kPatience = 3 * kSecond;
  const uint64_t id = std::random_device{}();
  Tally heard(id, messages), captured(id, messages);
  const wire::LinkType link = capture != nullptr ? capture->info().link : wire::LinkType::ethernet;
  const auto gather = [&](uint32_t sent) {
    for (const Bytes payload : feed.receive(heard.distinct() < sent ? kMillisecond : 0)) heard.add(payload);
    if (capture == nullptr || captured.distinct() >= sent) return heard.distinct() >= sent;
    for (const Received& copy : capture->receive(0))
      captured.add(wire::decode({{copy.bytes, copy.held}, copy.wire_length, link}).payload);
    return heard.distinct() >= sent && captured.distinct() >= sent;
  };
  bool complete = true;
  for (uint32_t sent = 1; sent <= messages; ++sent) {
    feed.send({id, sent - 1});
    if (sent % kWindow != 0 && sent != messages) continue;
    // Once something is lost, waiting for all of it is in vain; the rest still gets its time at the end.
    const Duration deadline = steady_clock() + (complete || sent == messages ? kPatience : 10 * kMillisecond);
    while (!(complete = gather(sent)) && steady_clock() < deadline) continue;
  }
  gather(messages);  // an extra copy comes after its original
  return {messages, heard.distinct(), heard.repeats(), captured.distinct()};
}

std::unique_ptr<TestFeed> open_rdma_feed(const SourceOptions& options) {
  std::unique_ptr<TestFeed> feed;
  module_function<OpenRdmaFeed>("verbs", "mcscope_open_rdma_feed")(options, feed);
  return feed;
}

std::unique_ptr<Source> open_source_on(const TestFeed& feed, std::string_view backend, SourceOptions options,
                                       bool follows) {
  options.netdev = feed.port.netdev;
  options.device = feed.port.device;
  if (!options.device.empty()) options.port = feed.port.port;
  options.groups = {};
  if (!follows) options.groups.addresses = {feed.group};
  if (backend == "mirror") {
    options.buffer_size = 2 << 20;
    if (!follows) options.groups.mlids = {feed.mlid}, options.qkey = feed.qkey;
  }
  return std::ranges::find(backends(), backend, &Backend::name)->open(options);
}

}  // namespace mcscope::capture
