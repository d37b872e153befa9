#include "tests/unit/live/live_hosts.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "analyzer/digest/stored/live_digest.hpp"
#include "analyzer/engine.hpp"
#include "base/output.hpp"
#include "wire/events/host.hpp"
#include "wire/events/recording.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::test {
namespace {

constexpr Time kStart = 1'800'000'000 * kSecond;
constexpr Duration kTick = 250 * kMillisecond;

}  // namespace

Send packet_of(Feed feed, uint32_t index) {
  Send send{.psn = (index + 0xfff000) & 0xffffff,
            .payload = numbered_payload(index * 0x9e3779b97f4a7c15),
            .ip_id = static_cast<uint16_t>(index)};
  if (feed != Feed::roce) send.udp_port = 5000;
  if (feed == Feed::mold) {
    std::ranges::copy(std::string_view("SESSION001"), send.payload.begin());
    put_be64(&send.payload[10], 1 + 2 * uint64_t{index});
    put_be16(&send.payload[18], 2);
    for (const size_t at : {20, 42}) put_be16(&send.payload[at], 20);
  }
  return send;
}

LiveHosts::LiveHosts(size_t count, Duration skew, size_t first, Form form, analyzer::Options options)
    : skew_(skew), form_(form), analysis_(std::move(options), [this] { return kStart + now_; }) {
  for (size_t host = first; host < first + count; ++host) connect(host);
}

void LiveHosts::connect(size_t host) {
  const std::string name = fmt::format("h{}", host);
  Host& own = hosts_[host];
  own.stream = analysis_.add_blocks(name);
  if (form_ == Form::digests) {
    own.stream = [stream = own.stream,
                  digest = std::make_shared<analyzer::LiveDigest>(analyzer::DigestOptions{})](Bytes blocks) {
      if (blocks.empty() || !(blocks = digest->reduce(blocks)).empty()) stream(blocks);
    };
  }
  own.file = files_.size();
  files_.emplace_back();
  own.coming.erase(own.coming.begin(), own.coming.upper_bound(now_));
  record(host, now_,
         wire::CaptureStart{.point = name, .host = name, .boot_id = name, .port = "eth0", .backend = "pcap"});
  record(host, now_, wire::PortAddress{.address = Gid::from_ipv4(0x0a000001 + static_cast<uint32_t>(host))});
  if (host != 0) {
    record(host, now_,
           wire::HostGroup{
               .table = wire::HostTable::ip_groups, .netdev = "eth0", .group = Send().group, .users = 1});
    record(host, now_, wire::TableListed{.table = wire::HostTable::ip_groups, .interval = kSecond / 10});
  }
  Buffer head;
  wire::pcapng::append_section(head);
  wire::pcapng::append_interface(head, {.name = "eth0"});
  deliver(host, head);
}

void LiveHosts::disconnect(size_t host) { std::exchange(hosts_.at(host).stream, nullptr)({}); }

void LiveHosts::deliver(size_t host, Buffer blocks) {
  Host& own = hosts_.at(host);
  if (!own.stream || own.stalled) return;
  for (auto next = own.coming.begin(); next != own.coming.end() && next->first <= now_;
       next = own.coming.erase(next)) {
    const Time time = kStart + next->first + static_cast<Duration>(host) * skew_;
    wire::pcapng::append_packet(blocks, 0, {.bytes = next->second, .time = time});
  }
  if (keeps_files) append(files_[own.file], blocks);
  if (!blocks.empty()) own.stream(blocks);
}

void LiveHosts::take(analyzer::LiveUpdate next) {
  update = std::move(next);
  EXPECT_TRUE(may_warn || update.warnings.empty()) << update.warnings[0];
  for (const analyzer::IncidentChange& change : update.changes) told.push_back({now_, change});
}

void LiveHosts::run_until(Duration time) {
  while (now_ < time) {
    now_ += kTick;
    for (const auto& [host, own] : hosts_) {
      if (own.stream && (now_ / kTick + host) % 2 == 0) record(host, now_, wire::CaptureProgress{});
      deliver(host);
    }
    if (now_ % kSecond == 0) take(analysis_.step());
  }
}

void LiveHosts::finish() {
  for (const auto& [host, own] : hosts_) {
    if (!own.stream) continue;
    record(host, now_, wire::CaptureProgress{.final = true});
    deliver(host);
    disconnect(host);
  }
  take(analysis_.finish());
}

std::vector<std::string> LiveHosts::incidents() const {
  std::map<uint64_t, int> times_told;
  std::map<uint64_t, std::string> ended;
  for (const auto& [at, change] : told) {
    EXPECT_EQ(++times_told[change.id], change.ended ? 2 : 1) << change.text;
    if (change.ended)
      ended[change.id] = fmt::format("{} {} {}", change.code, change.count, fmt::join(change.points, " "));
  }
  EXPECT_EQ(times_told.size(), ended.size() + update.open.size());
  std::vector<std::string> lines;
  lines.reserve(ended.size());
  for (const auto& [id, line] : ended) lines.push_back(line);
  return lines;
}

std::shared_ptr<const analyzer::Analysis> LiveHosts::analyze_files() const {
  const ScratchFolder folder;
  std::vector<std::string> paths;
  for (const Buffer& file : files_) {
    paths.push_back(folder / fmt::format("{}.pcapng", paths.size()));
    write_all(Output(paths.back(), Holds::packets, false).file, file, paths.back());
  }
  return analyzer::analyze(paths);
}

std::vector<std::string> counts_of(const analyzer::Analysis& analysis) {
  std::vector<std::string> lines;
  for (const analyzer::Row& row : analysis.rows) {
    lines.push_back(
        fmt::format("{}: {} sent, {} received, {} missing, {} unknown, {} unwanted, {} again, {} late",
                    analysis.place_name(row.place), row.sent, row.received, row.missing, row.unknown,
                    row.not_member, row.duplicated, row.reordered));
    for (const auto& [cause, count] : row.causes) lines.back() += fmt::format(", {} {}", count, cause);
  }
  return lines;
}

}  // namespace mcscope::test
