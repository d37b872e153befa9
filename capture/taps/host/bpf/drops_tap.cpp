// The kernel counts the multicast datagrams that it drops, by flow and reason; this reads the counts.
#include <netinet/in.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/taps/host/bpf/socket_program.hpp"
#include "capture/taps/host/bpf/socket_reports.h"
#include "capture/taps/socket/netdevs.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kDropsInterval = 100 * kMillisecond;
// A flow that has had no drop for this long makes room for others.
constexpr Duration kFlowPatience = 10 * kSecond;

// The numbers differ between kernels, and vendors add reasons to old ones.
std::map<uint32_t, std::string> read_drop_reasons() {
  std::map<uint32_t, std::string> names;
  btf* loaded = btf__load_vmlinux_btf();
  if (loaded == nullptr) return names;
  const std::unique_ptr<btf, Release> types(loaded);
  const int id = btf__find_by_name_kind(loaded, "skb_drop_reason", BTF_KIND_ENUM);
  if (id <= 0) return names;
  const btf_type* type = btf__type_by_id(loaded, static_cast<uint32_t>(id));
  for (const struct btf_enum& value : std::span(btf_enum(type), btf_vlen(type))) {
    constexpr std::string_view kPrefix = "SKB_DROP_REASON_";
    const std::string_view name = btf__name_by_offset(loaded, value.name_off);
    if (name.starts_with(kPrefix)) names.emplace(value.val, name.substr(kPrefix.size()));
  }
  // Linux 5.17 has a few reasons, but none of those that matter here.
  if (std::ranges::none_of(names, [](const auto& entry) { return entry.second == "NETFILTER_DROP"; }))
    names.clear();
  return names;
}

// Empty where the kernel hides its addresses.
std::string function_at(uint64_t address) {
  std::ifstream symbols("/proc/kallsyms");
  std::string best;
  uint64_t best_start = 0;
  for (std::string line; std::getline(symbols, line);) {
    const uint64_t start = std::strtoull(line.c_str(), nullptr, 16);
    if (start > address || start <= best_start) continue;
    best_start = start;
    best = line;
  }
  best.erase(0, best.rfind(' ') + 1);
  return best.substr(0, best.find_first_of(".\t"));
}

class DropsTap final : public Tap {
 public:
  DropsTap(const TapOptions& options, Recorder& recorder)
      : netdev_(options.netdev), groups_(options.groups), recorder_(recorder) {
    struct stat own {};
    if (stat("/proc/self/ns/net", &own) != 0) throw os_error("/proc/self/ns/net");
    const uint32_t index = DROP_NAMESPACE;
    const uint64_t inode = own.st_ino;
    if (bpf_map_update_elem(state_, &index, &inode, BPF_ANY) != 0) throw os_error("cannot start the probe");
    read_ = steady_clock();
  }

  void record_state() override {}
  Duration interval() const override { return kDropsInterval; }

  void poll() override {
    const Duration began = steady_clock();
    std::vector<std::pair<drop_flow, uint64_t>> rises;
    std::vector<uint64_t> idle;
    uint64_t key = 0;
    for (bool first = true; bpf_map_get_next_key(counts_, first ? nullptr : &key, &key) == 0; first = false) {
      drop_count count{};
      if (bpf_map_lookup_elem(counts_, &key, &count) != 0) continue;
      Known& known = known_.try_emplace(key, Known{0, began}).first->second;
      if (count.datagrams != known.datagrams) {
        rises.emplace_back(count.flow, count.datagrams - known.datagrams);
        known = {count.datagrams, began};
      } else if (began - known.changed > kFlowPatience) {
        idle.push_back(key);
      }
    }
    for (const uint64_t each : idle) {
      bpf_map_delete_elem(counts_, &each);
      known_.erase(each);
    }
    for (const auto& [each, rise] : rises) record(each, rise);
    note_uncounted();
    read_ = began;
  }

 private:
  struct Known {
    uint64_t datagrams = 0;
    Duration changed = 0;
  };
  struct Role {
    bool receives = false;
    bool xdp = false;
  };

  void record(const drop_flow& flow, uint64_t rise) {
    wire::FlowDrops drops{.netdev = netdevs_.name_of(flow.ifindex),
                          .source = std::bit_cast<Gid>(flow.source),
                          .group = std::bit_cast<Gid>(flow.group),
                          .source_port = ntohs(flow.source_port),
                          .rise = rise};
    const Role netdev = look_up(drops.netdev);
    if (!groups_.admits(drops.group) || !netdev.receives) return;
    if (flow.later_fragment == 0) drops.port = ntohs(flow.port);
    if (!reasons_.empty())
      drops.reason = reasons_.try_emplace(flow.reason, std::to_string(flow.reason)).first->second;
    // XDP gives no reason. Naming a function takes a walk through all of the kernel's symbols.
    if (drops.reason.empty() || (drops.reason == "NOT_SPECIFIED" && netdev.xdp)) {
      const auto [function, first] = functions_.try_emplace(flow.function);
      if (first) function->second = function_at(flow.function);
      drops.function = function->second;
    }
    drops.age = steady_clock() - read_;
    recorder_.record(std::move(drops));
  }

  Role look_up(const std::string& name) {
    const auto [entry, first] = roles_.try_emplace(name);
    if (first) {
      const std::vector<wire::ReceivingNetdev> receiving = netdevs_.receiving(netdev_);
      const auto found = std::ranges::find(receiving, name, &wire::ReceivingNetdev::netdev);
      entry->second = {receiving.empty() || found != receiving.end(), found != receiving.end() && found->xdp};
    }
    return entry->second;
  }

  void note_uncounted() {
    const uint32_t index = DROP_UNCOUNTED;
    uint64_t uncounted = 0;
    bpf_map_lookup_elem(state_, &index, &uncounted);
    if (uncounted == uncounted_) return;
    record_gap(recorder_, wire::kDropsTap,
               "too many flows to count " + counted(uncounted - uncounted_, "drop"));
    uncounted_ = uncounted;
  }

  SocketProgram program_{"count_drop"};
  int counts_ = program_.map("drop_counts");
  int state_ = program_.map("drop_state");
  std::string netdev_;
  wire::GroupFilter groups_;
  Recorder& recorder_;
  Netdevs netdevs_;
  std::map<uint64_t, Known> known_;
  std::map<std::string, Role> roles_;
  std::map<uint32_t, std::string> reasons_ = read_drop_reasons();
  std::map<uint64_t, std::string> functions_;
  uint64_t uncounted_ = 0;
  Duration read_ = 0;  // on the steady clock
};

}  // namespace

std::unique_ptr<Tap> open_drops_tap(const TapOptions& options, Recorder& recorder) {
  return std::make_unique<DropsTap>(options, recorder);
}

}  // namespace mcscope::capture
