// The agent's side of the kernel probes: loads them, and turns their reports into records.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "capture/taps/host/bpf/reports.h"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/taps.hpp"
#include "wire/events/host.hpp"
#include "wire/events/recording.hpp"

extern "C" const char mcscope_probes_start[], mcscope_probes_end[];

namespace mcscope::capture {
namespace {

struct ProbeSet {
  std::string_view tap;
  std::string_view prefix;  // of its programs' names
  std::string_view kernel_module;
};

constexpr std::array kProbeSets = {ProbeSet{wire::host_tap::kAttach, "qp_", "ib_core"},
                                   ProbeSet{wire::host_tap::kCmJoin, "cm_", "rdma_cm"},
                                   ProbeSet{wire::host_tap::kKernelMad, "mad_", "ib_core"}};
constexpr std::string_view kAnyLeave = "cm_any_leave";
constexpr std::string_view kAskedLeave = "cm_asked_leave";

struct Release {
  void operator()(bpf_object* object) const { bpf_object__close(object); }
  void operator()(bpf_link* link) const { bpf_link__destroy(link); }
  void operator()(ring_buffer* ring) const { ring_buffer__free(ring); }
};

[[gnu::format(printf, 2, 0)]] int print_if_asked(libbpf_print_level level, const char* format,
                                                 va_list arguments) {
  if (level == LIBBPF_DEBUG || std::getenv("MCSCOPE_BPF_LOG") == nullptr) return 0;
  return std::vfprintf(stderr, format, arguments);
}

template <size_t size>
std::string text_of(const char (&field)[size]) {
  return {field, strnlen(field, size)};
}

class ProbeTap final : public Tap {
 public:
  ProbeTap(const ProbeSet& set, const TapOptions& options, Recorder& recorder)
      : set_(set), device_(options.device), port_(options.port), recorder_(recorder) {
    load();
    attach();
    ring_.reset(ring_buffer__new(bpf_object__find_map_fd_by_name(object_.get(), "reports"), on_report, this,
                                 nullptr));
    if (!ring_) throw os_error("cannot map the probes' ring");
  }

  void record_state() override {}

  void poll() override {
    clock_offset_ = wall_clock() - read_clock(CLOCK_MONOTONIC);
    port_files_.clear();
    if (const int result = ring_buffer__consume(ring_.get()); result < 0)
      throw os_error("cannot read the probes' ring", -result);
    note_losses();
  }

  int descriptor() const override { return ring_buffer__epoll_fd(ring_.get()); }

 private:
  bool wanted(const bpf_program* program) const {
    return std::string_view(bpf_program__name(program)).starts_with(set_.prefix);
  }

  void load() {
    if (!std::filesystem::exists(fmt::format("/sys/module/{}", set_.kernel_module)))
      throw Error(fmt::format("the kernel module {} is not loaded", set_.kernel_module));
    if (!std::filesystem::exists("/sys/kernel/btf/vmlinux"))
      throw Error("the kernel has no BTF (CONFIG_DEBUG_INFO_BTF and CONFIG_DEBUG_INFO_BTF_MODULES)");
    libbpf_set_print(print_if_asked);
    object_.reset(
        bpf_object__open_mem(mcscope_probes_start, mcscope_probes_end - mcscope_probes_start, nullptr));
    if (!object_) throw os_error("cannot open the probes");
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, object_.get()) bpf_program__set_autoload(program, wanted(program));

    const int error = -bpf_object__load(object_.get());
    if (error == 0) return;
    if (error == EPERM) throw Error("loading kernel probes needs root");
    if (!std::filesystem::exists(fmt::format("/sys/kernel/btf/{}", set_.kernel_module)))
      throw Error(
          fmt::format("the kernel module {} has no BTF (CONFIG_DEBUG_INFO_BTF_MODULES)", set_.kernel_module));
    throw os_error("the kernel refused the probes (MCSCOPE_BPF_LOG=1 shows why)", error);
  }

  void attach() {
    bool sees_all_leaves = false;
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, object_.get()) {
      const std::string_view name = bpf_program__name(program);
      if (!wanted(program) || (name == kAskedLeave && sees_all_leaves)) continue;
      if (bpf_link* link = bpf_program__attach(program)) {
        links_.emplace_back(link);
        sees_all_leaves |= name == kAnyLeave;
      } else if (const int error = errno; name != kAnyLeave) {
        throw os_error(fmt::format("cannot attach {}", bpf_program__section_name(program)), error);
      }
    }
  }

  // A gap in the tap's status tells the analyzer that its silence proves nothing there.
  void note_losses() {
    const uint32_t first = 0;
    uint64_t lost = 0;
    bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object_.get(), "lost"), &first, &lost);
    if (lost == lost_) return;
    const std::string tap(set_.tap);
    recorder_.record(wire::TapStatus{.tap = tap, .reason = "lost " + counted(lost - lost_, "report")});
    recorder_.record(wire::TapStatus{.tap = tap, .active = true});
    lost_ = lost;
  }

  static int on_report(void* context, void* report, size_t /*size*/) {
    auto& tap = *static_cast<ProbeTap*>(context);
    const auto& header = *static_cast<const probe_header*>(report);
    const bool other_port = header.port != 0 && tap.port_ != 0 && header.port != tap.port_;
    if (other_port || text_of(header.device) != tap.device_) return 0;
    if (header.kind == PROBE_MAD_SENT || header.kind == PROBE_MAD_RECEIVED) {
      tap.record(*static_cast<const probe_mad*>(report));
    } else {
      tap.record(*static_cast<const probe_call*>(report));
    }
    return 0;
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

  ProbeSet set_;
  std::string device_;
  uint8_t port_;
  Recorder& recorder_;
  std::unique_ptr<bpf_object, Release> object_;
  std::vector<std::unique_ptr<bpf_link, Release>> links_;
  std::unique_ptr<ring_buffer, Release> ring_;
  Duration clock_offset_ = 0;
  uint64_t lost_ = 0;
  std::map<std::filesystem::path, uint16_t> port_files_;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_probes(std::string_view name, const TapOptions& options, Recorder& recorder,
                                        std::unique_ptr<Tap>& opened) {
  opened =
      std::make_unique<ProbeTap>(*std::ranges::find(kProbeSets, name, &ProbeSet::tap), options, recorder);
}

}  // namespace mcscope::capture
