// The agent's side of the kernel probes: turns their reports into records.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "capture/taps/host/bpf/probes.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/taps.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {
namespace {

struct ProbeSet {
  std::string_view tap;
  std::string_view prefix;  // of its programs' names
};

constexpr std::array kProbeSets = {ProbeSet{wire::host_tap::kAttach, "qp_"},
                                   ProbeSet{wire::host_tap::kCmJoin, "cm_"},
                                   ProbeSet{wire::host_tap::kKernelMad, "mad_"}};

class ProbeTap final : public Tap {
 public:
  ProbeTap(const ProbeSet& set, const TapOptions& options, Recorder& recorder)
      : tap_(set.tap),
        device_(options.device),
        recorder_(recorder),
        probes_(set.prefix, options.device, options.port,
                [this](const probe_header& header, const void* report) { record(header, report); }) {}

  void record_state() override {}

  void poll() override {
    clock_offset_ = wall_clock() - read_clock(CLOCK_MONOTONIC);
    port_files_.clear();
    probes_.hand_over_reports();
    if (const uint64_t lost = probes_.newly_lost())
      record_gap(recorder_, tap_, "lost " + counted(lost, "report"));
  }

  int descriptor() const override { return probes_.descriptor(); }

 private:
  void record(const probe_header& header, const void* report) {
    if (header.kind == PROBE_MAD_SENT || header.kind == PROBE_MAD_RECEIVED) {
      record(*static_cast<const probe_mad*>(report));
    } else {
      record(*static_cast<const probe_call*>(report));
    }
  }

  Time time_of(const probe_header& header) const { return static_cast<Time>(header.time) + clock_offset_; }

  void record(const probe_call& call) {
    const uint32_t kind = call.header.kind;
    const auto port = static_cast<uint8_t>(call.header.port);
    if (kind == PROBE_ATTACH || kind == PROBE_DETACH) {
      recorder_.record(time_of(call.header), wire::QpAttach{.attach = kind == PROBE_ATTACH,
                                                            .pid = call.pid,
                                                            .process = text_of(call.process),
                                                            .device = device_,
                                                            .port = port,
                                                            .qpn = call.number,
                                                            .mgid = Gid::from_bytes(call.group),
                                                            .mlid = call.mlid,
                                                            .error = -call.result});
      return;
    }
    recorder_.record(time_of(call.header), wire::CmJoin{.join = kind == PROBE_JOIN,
                                                        .pid = call.pid,
                                                        .process = text_of(call.process),
                                                        .device = device_,
                                                        .port = port,
                                                        .cm_id = call.number,
                                                        .group = address_in(call.group).value_or(Gid{}),
                                                        .join_state = static_cast<uint8_t>(call.join_state),
                                                        .error = -call.result,
                                                        .source = address_in(call.source)});
  }

  void record(const probe_mad& tapped) {
    const bool sent = tapped.header.kind == PROBE_MAD_SENT;
    const uint16_t lid = port_number(tapped.header.port, "lid", 0);
    const std::string port = fmt::format("{}:{}", device_, tapped.header.port);
    recorder_.record_mad(
        {.time = time_of(tapped.header),
         .direction = sent ? wire::Direction::out : wire::Direction::in,
         .mad = tapped.mad,
         .slid = sent ? lid : tapped.remote_lid,
         .dlid = sent ? tapped.remote_lid : lid,
         .source_qpn = sent ? tapped.local_qpn : tapped.remote_qpn,
         .destination_qpn = sent ? tapped.remote_qpn : tapped.local_qpn,
         .sl = static_cast<uint8_t>(tapped.sl),
         .pkey = port_number(tapped.header.port, fmt::format("pkeys/{}", tapped.pkey_index), 0xffff),
         .port = port});
  }

  // Read once for each batch of reports.
  uint16_t port_number(uint32_t port, const std::string& file, uint16_t otherwise) {
    const auto [known, added] = port_files_.try_emplace(rdma_port_folder(device_, port) / file);
    if (added) known->second = static_cast<uint16_t>(read_number(known->first).value_or(otherwise));
    return known->second;
  }

  std::string_view tap_;
  std::string device_;
  Recorder& recorder_;
  Probes probes_;
  Duration clock_offset_ = 0;
  std::map<std::filesystem::path, uint16_t> port_files_;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_probes(std::string_view name, const TapOptions& options, Recorder& recorder,
                                        std::unique_ptr<Tap>& opened) {
  opened =
      std::make_unique<ProbeTap>(*std::ranges::find(kProbeSets, name, &ProbeSet::tap), options, recorder);
}

}  // namespace mcscope::capture
