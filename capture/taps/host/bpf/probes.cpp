#include "capture/taps/host/bpf/probes.hpp"

#include <bpf/bpf.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"

extern "C" const char mcscope_probes_start[], mcscope_probes_end[];

namespace mcscope::capture {
namespace {

constexpr std::string_view kAnyLeave = "cm_any_leave";
constexpr std::string_view kAskedLeave = "cm_asked_leave";

}  // namespace

Probes::Probes(const ProbeSet& set, std::string device, uint8_t port, Handler handler)
    : set_(set), device_(std::move(device)), port_(port), handler_(std::move(handler)) {
  load();
  attach();
  ring_.reset(
      ring_buffer__new(bpf_object__find_map_fd_by_name(object_.get(), "reports"), on_report, this, nullptr));
  if (!ring_) throw os_error("cannot map the probes' ring");
}

void Probes::hand_over_reports() {
  if (const int result = ring_buffer__consume(ring_.get()); result < 0)
    throw os_error("cannot read the probes' ring", -result);
}

uint64_t Probes::lost() const {
  const uint32_t first = 0;
  uint64_t count = 0;
  bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object_.get(), "lost"), &first, &count);
  return count;
}

bool Probes::wanted(const bpf_program* program) const {
  return std::string_view(bpf_program__name(program)).starts_with(set_.prefix);
}

void Probes::load() {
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

void Probes::attach() {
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

int Probes::on_report(void* context, void* report, size_t /*size*/) {
  const auto& probes = *static_cast<const Probes*>(context);
  const auto& header = *static_cast<const probe_header*>(report);
  const bool other_port = header.port != 0 && probes.port_ != 0 && header.port != probes.port_;
  if (!other_port && text_of(header.device) == probes.device_) probes.handler_(header, report);
  return 0;
}

}  // namespace mcscope::capture
