#include "tests/unit/qos/scenes.hpp"

#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "analyzer/engine.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/host.hpp"
#include "wire/events/program.hpp"
#include "wire/events/qos.hpp"
#include "wire/events/recording.hpp"
#include "wire/icrc.hpp"

namespace mcscope::test {
namespace {

using wire::Direction;

constexpr Mac kSwitch = 0x020000000001;

std::string file_of(const std::string& host) { return host + ".pcapng"; }

Buffer link_frame(Mac destination, Mac source, uint16_t ethertype, const Buffer& payload) {
  Buffer frame(14);
  put_be48(frame.data(), destination);
  put_be48(&frame[6], source);
  put_be16(&frame[12], ethertype);
  append(frame, payload);
  frame.resize(std::max<size_t>(frame.size(), 60));
  return frame;
}

Buffer pfc_frame(uint8_t priority, uint16_t quanta) {
  Buffer control(20);
  put_be32(control.data(), 0x0101'0000 | 1U << priority);
  put_be16(&control[4 + 2 * priority], quanta);
  return link_frame(0x0180c2000001, mac_of(gid("10.0.0.2")), wire::ethertype::kMacControl, control);
}

void compress_if_large(const std::string& path) {
  std::string plain(std::filesystem::file_size(path), '\0');
  if (plain.size() <= 100'000) return;
  std::ifstream(path, std::ios::binary).read(plain.data(), std::ssize(plain));
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 9));
  std::ofstream(path + ".zst", std::ios::binary) << packed;
  std::filesystem::remove(path);
}

class FanOut {
 public:
  static constexpr Duration kPhase = 3 * kMillisecond;
  static constexpr Duration kBegin = 10 * kMillisecond;
  static constexpr uint16_t kLength = 2048;
  static constexpr uint32_t kSenderQpn = 0x48;

  FanOut(size_t phases, uint8_t group_rate, uint64_t link_gigabits) {
    for (const int host : {1, 2}) {
      const std::string name = fmt::format("n{}", host);
      scene_.record(file_of(name), 0,
                    wire::CaptureStart{.host = name,
                                       .port = "mthca0:1",
                                       .backend = "run",
                                       .clock = "system",
                                       .vantage = wire::Vantage::program});
      scene_.record(file_of(name), 0, wire::PortAddress{.address = port_gid(host), .lid = host});
      scene_.record(file_of(name), 0,
                    wire::RdmaPort{.device = "mthca0",
                                   .port = 1,
                                   .state = 4,
                                   .physical_state = 5,
                                   .bits_per_second = link_gigabits * 1'000'000'000});
      scene_.record(file_of(name), 2 * kBegin + static_cast<Duration>(phases) * kPhase,
                    wire::CaptureProgress{.final = true});
    }
    scene_.add_text(
        "saquery-g.txt",
        fmt::format(
            "MCMemberRecord group dump:\n\t\tMGID....................{}\n\t\tMlid....................0xC001\n"
            "\t\tMtu.....................0x84\n\t\tpkey....................0xFFFF\n"
            "\t\tRate....................0x{:X}\n\t\tSL......................0x0\n",
            mgid_.text(), 0x80 | group_rate));
    create_qp(1, kSenderQpn, "sender", kMillisecond);
  }

  void play(const FanOutPhase& phase) {
    for (; local_ < phase.local; ++local_) attach(1, receiver_qpn(local_));
    for (; remote_ < phase.remote; ++remote_) attach(2, receiver_qpn(remote_));
    const auto messages = static_cast<uint32_t>(
        std::lround(phase.megabytes_per_second * 1e6 * (kPhase - 2 * kLead) / kSecond / kLength));
    write_batch(1, kSenderQpn, messages, 0);
    for (uint32_t qp = 0; qp < local_; ++qp) {
      if (phase.local_drained) write_batch(1, receiver_qpn(qp), messages, kMicrosecond);
      write_queue(1, receiver_qpn(qp), phase.local_drained ? messages : 0);
    }
    for (uint32_t qp = 0; qp < remote_; ++qp) {
      write_batch(2, receiver_qpn(qp), messages, 2 * kMicrosecond);
      write_queue(2, receiver_qpn(qp), messages);
    }
    sent_ += messages;
    now_ += kPhase;
    waited_ += phase.xmit_wait;
    if (phase.xmit_wait != 0)
      scene_.record("n1.pcapng", now_,
                    wire::RdmaCounter{"mthca0", 1, "port_xmit_wait", waited_, phase.xmit_wait, kPhase});
  }

  const Scene& scene() const { return scene_; }

 private:
  // The sender waits this long after each phase's start, so that no message races an attach.
  static constexpr Duration kLead = 10 * kMicrosecond;

  static Gid port_gid(int host) { return gid(fmt::format("fe80::2:c902:0:{}", host)); }
  static std::string file_for(int host) { return fmt::format("n{}.pcapng", host); }
  static uint32_t receiver_qpn(uint32_t number) { return kSenderQpn + 1 + number; }
  static uint32_t pid_of(uint32_t qpn) { return 1000 + qpn; }

  void create_qp(int host, uint32_t qpn, const std::string& program, Duration time) {
    const uint32_t pid = pid_of(qpn);
    scene_.record(file_for(host), time, wire::ProcessStart{.pid = pid, .parent = 1, .name = program});
    scene_.record(file_for(host), time,
                  wire::QpCreate{
                      .pid = pid, .qpn = qpn, .device = "mthca0", .receive_depth = 512, .queue = 1, .cq = 1});
    scene_.record(
        file_for(host), time,
        wire::QpModify{pid, qpn, wire::QpPhase::rts, 0xb1b, 0xffff, 1, false, kLength, host, port_gid(host)});
  }

  void attach(int host, uint32_t qpn) {
    create_qp(host, qpn, "receiver", now_ - kMillisecond);
    scene_.record(file_for(host), now_ + kLead / 2,
                  wire::ProgramAttach{.pid = pid_of(qpn), .qpn = qpn, .mgid = mgid_, .mlid = 0xc001});
  }

  void write_batch(int host, uint32_t qpn, uint32_t messages, Duration delay) {
    wire::MessageBatch batch{.sent = delay == 0,
                             .pid = pid_of(qpn),
                             .qpn = qpn,
                             .mgid = mgid_,
                             .source = port_gid(1),
                             .source_qpn = kSenderQpn,
                             .sl = 0};
    for (uint32_t index = 0; index < messages; ++index) {
      const Duration offset = kLead + (kPhase - 2 * kLead) * index / messages;
      const uint32_t number = sent_ + index + 1;
      batch.add({.age = kPhase - offset,
                 .length = kLength,
                 .fingerprint = {number, static_cast<uint16_t>(number), wire::Fingerprint::kBodyBytes}});
    }
    scene_.record(file_for(host), now_ + kPhase + delay, batch);
  }

  // A queue that is not drained has no buffers.
  void write_queue(int host, uint32_t qpn, uint32_t messages) {
    auto& [posted, completed] = queues_[{host, qpn}];
    wire::ReceiveQueue queue{
        .pid = pid_of(qpn), .queue = 1, .smallest = kLength + 40, .largest = kLength + 40, .drained = 0};
    if (posted == 0 && messages != 0)
      queue.add({.earliest = 3 * kPhase, .previous = 3 * kPhase, .posted = kPhase + kLead / 2});
    completed += messages;
    if (messages != 0) posted = completed + 512;
    queue.posted = posted, queue.completed = completed;
    scene_.record(file_for(host), now_ + kPhase + kLead / 2, queue);
  }

  const Gid mgid_ = gid("ff12:401b:ffff::f01:101");
  Scene scene_;
  Duration now_ = kBegin;
  uint32_t local_ = 0, remote_ = 0, sent_ = 0;
  uint64_t waited_ = 0;
  std::map<std::pair<int, uint32_t>, std::pair<uint64_t, uint64_t>> queues_;
};

}  // namespace

void Scene::add(const std::string& file, Duration time, Buffer frame, Direction direction) {
  captures_[file].emplace(time, Frame{std::move(frame), direction});
}

void Scene::save(const std::filesystem::path& folder) const {
  std::filesystem::create_directories(folder);
  for (const auto& [file, frames] : captures_) {
    CaptureBuilder builder;
    for (const auto& [time, frame] : frames) builder.add(kSceneStart + time, frame.bytes, frame.direction);
    compress_if_large(builder.save(folder / file));
  }
  for (const auto& [file, text] : texts_) std::ofstream(folder / file) << text;
}

std::shared_ptr<const analyzer::Analysis> Scene::analyze(const analyzer::Options& options) const {
  const ScratchFolder folder;
  save(folder.path());
  return analyzer::analyze({folder.path()}, options);
}

EthernetScene::EthernetScene() {
  for (const int number : {1, 2}) {
    const std::string host = fmt::format("h{}", number);
    const Gid address = gid(fmt::format("10.0.0.{}", number));
    record(file_of(host), 0,
           wire::CaptureStart{.host = host, .port = "eth0", .backend = "verbs", .clock = "system"});
    record(file_of(host), 0, wire::PortAddress{.address = address, .mac = mac_of(address)});
    record(file_of(host), 0, wire::LinkSettings{"eth0", 100'000'000'000, false});
    record(file_of(host), 3 * kSecond, wire::CaptureProgress{.final = true});
  }
  add("h2.pcapng", 100 * kMillisecond, membership_report(gid("10.0.0.2"), kUntagged.group, true),
      Direction::out);
}

void EthernetScene::send(Send send, const Way& way) {
  for (send.psn = 0; send.psn < kMessages; ++send.psn) {
    send.payload = numbered_payload(send.psn, 16);
    send.ip_id = static_cast<uint16_t>(send.psn);
    const Duration time = kFirstSend + send.psn * kGap;
    add("h1.pcapng", time, frame_of(send), Direction::out);
    if (Send copy = send; !way || way(copy))
      add("h2.pcapng", time + 5 * kMicrosecond, frame_of(copy), Direction::in);
  }
}

void EthernetScene::send_unicast(Send send) {
  send.group = gid("10.0.0.2");
  Buffer frame = frame_of(send);
  const size_t ip = send.vlan ? 18 : 14;
  put_be48(frame.data(), mac_of(send.group));
  put_be32(&frame[ip + 32], 0x51);  // the destination QP
  store(&frame[frame.size() - 4],
        wire::compute_icrc(wire::Transport::roce_v2, Bytes(frame).subspan(ip, frame.size() - ip - 4)));
  add("h1.pcapng", kSecond, frame, Direction::out);
}

void EthernetScene::set_dcb(const std::string& host, uint8_t pfc, bool trust_dscp) {
  wire::DcbState state{.netdev = "eth0", .pfc = pfc};
  for (uint8_t dscp = 0; trust_dscp && dscp < 64; ++dscp)
    append(state.dscp_priorities, Buffer{dscp, static_cast<uint8_t>(dscp / 8)});
  record(file_of(host), 0, state);
}

void EthernetScene::set_gid(Duration time, uint16_t index, std::string_view address,
                            std::optional<uint16_t> vlan, Duration age) {
  record("h1.pcapng", time,
         wire::GidEntry{true, "mlx5_0", 1, index, gid(address), wire::GidType::roce_v2,
                        vlan ? fmt::format("eth0.{}", *vlan) : "eth0", vlan, age});
}

void EthernetScene::announce(uint8_t pfc) {
  const Buffer tlvs = {0x02, 7, 4,    2,    0,    0,    0, 0,  1,  // chassis
                       0x04, 2, 7,    '1',                         // port
                       0x06, 2, 0,    120,                         // time to live
                       0xfe, 6, 0x00, 0x80, 0xc2, 0x0b, 8, pfc};
  add("h1.pcapng", 200 * kMillisecond, link_frame(0x0180c200000e, kSwitch, wire::ethertype::kLldp, tlvs),
      Direction::in);
}

void EthernetScene::pause(uint8_t priority, analyzer::Interval when, Duration each) {
  constexpr Duration kRefresh = 300 * kMicrosecond;  // the longest pause lasts 335 us at this speed
  for (Duration start = when.from; start < when.to; start += kMillisecond) {
    for (Duration offset = 0; offset < each; offset += kRefresh)
      add("h2.pcapng", start + offset, pfc_frame(priority, 0xffff), Direction::out);
    add("h2.pcapng", start + each, pfc_frame(priority, 0), Direction::out);
  }
}

void EthernetScene::count(const std::string& host, const std::string& counter, uint64_t rise) {
  record(file_of(host), 0, wire::NetdevCounter{"eth0", counter, 7});
  record(file_of(host), 2 * kSecond, wire::NetdevCounter{"eth0", counter, 7 + rise, rise, kSecond});
}

bool lose_twenty(Send& send) { return send.psn < 35 || send.psn >= 55; }

Scene fan_out(const std::vector<FanOutPhase>& phases, uint8_t group_rate, uint64_t link_gigabits) {
  FanOut fan(phases.size(), group_rate, link_gigabits);
  for (const FanOutPhase& phase : phases) fan.play(phase);
  return fan.scene();
}

std::set<std::string> alarms(const analyzer::Analysis& analysis) {
  std::set<std::string> codes;
  for (const analyzer::Finding& finding : analysis.findings) {
    if (finding.severity != analyzer::Severity::info) codes.emplace(finding.code.text());
  }
  return codes;
}

analyzer::Finding only(const analyzer::Analysis& analysis, std::string_view code) {
  const auto code_of = [](const analyzer::Finding& finding) { return finding.code.text(); };
  const auto count = std::ranges::count(analysis.findings, code, code_of);
  if (count != 1) throw Error(fmt::format("{} findings are {}", count, code));
  return *std::ranges::find(analysis.findings, code, code_of);
}

std::string text_of(const analyzer::Finding& finding) {
  std::string text = finding.summary + "\n" + finding.fix;
  for (const analyzer::Evidence& evidence : finding.evidence) text += "\n" + evidence.note;
  for (const std::string& detail : finding.details) text += "\n" + detail;
  return text;
}

}  // namespace mcscope::test
