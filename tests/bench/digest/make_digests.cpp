// Writes the digests of a cluster that receives one RoCE stream. Reducing every host's packets would take
// longer than all other benchmarks together, so the stretches in which a host met no fault are shared.
#include <fmt/core.h>

#include <cmath>
#include <random>

#include "analyzer/digest/stored/reducer.hpp"
#include "analyzer/digest/stored/update.hpp"
#include "analyzer/digest/stored/update_writer.hpp"
#include "base/output.hpp"
#include "base/parallel.hpp"
#include "wire/events/recording.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

constexpr Time kBegin = 1'800'000'000 * kSecond;
constexpr uint64_t kStretch = ArrivalBatch::kMostPackets;
constexpr uint64_t kJitters = 4;
constexpr uint64_t kMostSkew = 200'000;  // messages between the first host's start or stop and the last one's

using Absences = std::vector<std::pair<uint64_t, uint64_t>>;

class Cluster {
 public:
  Cluster(uint64_t hosts, uint64_t messages) : hosts_(hosts), sent_(messages) {
    // 200,000 a second, at random moments.
    std::mt19937_64 random(1);
    std::exponential_distribution<double> pause(1.0 / 4000);
    for (Time time = kBegin; Time & at : sent_) at = time += 1000 + std::llround(pause(random));
    in_parallel(kJitters, [&](size_t jitter) {
      StreamReducer reducer(stream_, messages);
      for (uint64_t first = 0; first < messages; first += kStretch)
        whole_[jitter].push_back(reduced(reducer, first, jitter, {}));
    });
  }

  void write_host(uint64_t host, const std::string& folder) const {
    std::mt19937_64 random(host);
    const uint64_t messages = sent_.size();
    const uint64_t first = host == 0 ? 0 : random() % kMostSkew;
    const uint64_t end = messages - (host == 0 ? 0 : random() % kMostSkew);
    Absences absent = losses_at(host, random);
    absent.insert(absent.end(), {{0, first}, {end, messages}});
    const auto offset = static_cast<Duration>(random() % (10 * kSecond));
    const double drift = static_cast<double>(random() % 50) * 1e-6;
    const auto shift_at = [&](Time time) {
      return offset + std::llround(drift * static_cast<double>(time - kBegin));
    };

    const std::string name = fmt::format("n{:04}", host);
    Buffer file;
    wire::pcapng::append_section(file);
    UpdateWriter writer(file, 0, name);
    const Time started = sent_[first] - 1;
    writer.append(opening(name, host, started).out, started + shift_at(started));
    for (uint64_t from = first / kStretch * kStretch; from < end; from += kStretch) {
      const bool touched = std::ranges::any_of(
          absent, [&](const auto& gap) { return gap.first < from + kStretch && from < gap.second; });
      StreamReducer reducer(stream_, messages);
      writer.append(touched ? reduced(reducer, from, host % kJitters, absent)
                            : whole_[host % kJitters][from / kStretch],
                    sent_[from] + shift_at(sent_[from]));
    }
    const Time stopped = sent_[end - 1] + 20 * kMicrosecond;
    const Interval watched{started + shift_at(started), stopped + shift_at(stopped)};
    Encoder closing(watched.to);
    closing.put(DigestItem::state);
    closing.put(RecordingState{.frames = watched,
                               .vouched = watched,
                               .closed = true,
                               .carries_rdma = true,
                               .drops = 0,
                               .capture = {.packets = end - first},
                               .last = true});
    writer.append(closing.out, watched.to);
    write_file(fmt::format("{}/{}.pcapng", folder, name), Holds::report, true,
               {reinterpret_cast<const char*>(file.data()), file.size()});
  }

 private:
  // A spine link to a quarter of the hosts, a leaf of 32, one host's outage, and two packets of each host's
  // own.
  Absences losses_at(uint64_t host, std::mt19937_64& random) const {
    Absences lost;
    const uint64_t inner = sent_.size() - 2 * kMostSkew - 1000;
    const auto lose = [&](uint64_t at, uint64_t count) {
      lost.emplace_back(kMostSkew + 100 + at, kMostSkew + 100 + at + count);
    };
    for (uint64_t burst = 0; burst < 20 && host >= hosts_ * 3 / 4; ++burst) lose(inner / 40 * burst, 50);
    for (uint64_t burst = 0; burst < 10 && host / 32 == 1; ++burst) lose(inner / 40 * burst + 5000, 30);
    if (host == 7) lose(inner * 3 / 4, 100'000);
    for (int own = 0; own < 2 && host != 0; ++own) lose(inner / 2 + random() % (inner / 5), 1);
    return lost;
  }

  Encoder opening(const std::string& name, uint64_t host, Time time) const {
    Encoder control(time);
    for (const Buffer& frame :
         {wire::event_frame(wire::CaptureStart{.host = name, .port = "eth0", .backend = "verbs"}),
          wire::event_frame(
              wire::PortAddress{.address = Gid::from_ipv4(static_cast<uint32_t>(0x0a000001 + host))})}) {
      const auto size = static_cast<uint32_t>(frame.size());
      control.put(ControlHeader{time, 1, size, size, wire::LinkType::ethernet});
      control.bytes(frame);
    }
    Encoder update(time);
    update.put(std::pair(DigestItem::origin, DigestOrigin{}));
    update.put(std::pair(DigestItem::control, control.out));
    update.put(std::pair(DigestItem::stream, StreamDefinition{stream_.stream}));
    update.put(std::pair(DigestItem::arrivals,
                         LogHeading{.new_markings = {{.marking = {.transport = wire::Transport::roce_v2},
                                                      .when = {time, time}}},
                                    .number_bits = wire::kPsnBits}));
    update.put(ArrivalBatch{});
    return update;
  }

  Buffer reduced(StreamReducer& reducer, uint64_t first, uint64_t jitter, const Absences& absent) const {
    Spool spool(SIZE_MAX);
    ArrivalLog log(spool);
    log.markings.emplace_back();
    log.number_bits = wire::kPsnBits;
    std::vector<bool> lacks(kStretch);
    for (const auto& [from, to] : absent) {
      for (uint64_t index = std::max(from, first); index < std::min(to, first + kStretch); ++index)
        lacks[index - first] = true;
    }
    Time last = 0;
    for (uint64_t index = first; index < std::min<uint64_t>(first + kStretch, sent_.size()); ++index) {
      last =
          std::max(last + 50, sent_[index] + static_cast<Duration>(mix(index, jitter) % (20 * kMicrosecond)));
      const uint64_t content = mix(index, kJitters);
      if (!lacks[index - first]) {
        log.add({.time = last,
                 .frame_low = static_cast<uint32_t>(index + 3),
                 .number = static_cast<uint32_t>(index & 0xffffff),
                 .body = static_cast<uint32_t>(content),
                 .head = static_cast<uint16_t>(content >> 32),
                 .held = 64,
                 .length = 64});
      }
    }
    Encoder update(sent_[first]);
    update.put(std::pair(DigestItem::arrivals, LogHeading{.number_bits = wire::kPsnBits}));
    reducer.write(log, 0, StreamReducer::Keep::ranges, update);
    return update.out;
  }

  uint64_t hosts_;
  Spool unused_;
  StreamDigest stream_{.stream = {Gid::from_ipv4(0xef010101), Gid::from_ipv4(0x0a000001), 17},
                       .log = ArrivalLog(unused_)};
  std::vector<Time> sent_;
  std::array<std::vector<Buffer>, kJitters> whole_;
};

}  // namespace
}  // namespace mcscope::analyzer

int main(int count, char** arguments) {
  if (count != 4) {
    fmt::print(stderr, "usage: make-digests FOLDER HOSTS MESSAGES\n");
    return 2;
  }
  const uint64_t hosts = std::stoull(arguments[2]);
  const mcscope::analyzer::Cluster cluster(hosts, std::max(std::stoull(arguments[3]), 1'000'000ULL));
  mcscope::in_parallel(hosts, [&](size_t host) { cluster.write_host(host, arguments[1]); });
  return 0;
}
