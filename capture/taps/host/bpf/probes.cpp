#include "capture/taps/host/bpf/probes.hpp"

#include <bpf/bpf.h>
#include <fmt/core.h>

#include <mutex>

#include "base/error.hpp"
#include "capture/taps/host/bpf/kernel_layout.hpp"
#include "capture/taps/host/kernel_files.hpp"

extern "C" const char mcscope_probes_start[], mcscope_probes_end[];

namespace mcscope::capture {
namespace {

constexpr std::string_view kAnyLeave = "cm_any_leave";
constexpr std::string_view kAskedLeave = "cm_asked_leave";

}  // namespace

Probes::Probes(std::string_view prefix, const std::string& device, uint8_t port, Handler handler)
    : Probes(Unproven{}, prefix, device, port, std::move(handler)) {
  prove(device, port);
}

// The kernel attaches kprobes also while they are switched off, and BTF may be another build's.
void Probes::prove(const std::string& device, uint8_t port) {
  static std::mutex mutex;
  static bool proven = false;
  const std::lock_guard lock(mutex);
  if (proven) return;
  Probes proof(Unproven{}, "proof_", device, port, [](const probe_header&, const void*) { proven = true; });
  require_text(rdma_port_folder(device, std::max<uint8_t>(port, 1)) / "state");
  proof.hand_over_reports();
  if (!proven) throw Error("a probe did not report a call of our own; are kprobes switched off?");
}

Probes::Probes(Unproven, std::string_view prefix, std::string device, uint8_t port, Handler handler)
    : prefix_(prefix), devices_(std::move(device)), port_(port), handler_(std::move(handler)) {
  load();
  attach();
  ring_.reset(
      ring_buffer__new(bpf_object__find_map_fd_by_name(object_.get(), "reports"), on_report, this, nullptr));
  if (!ring_) throw os_error("cannot map the probes' ring");
}

void Probes::hand_over_reports() {
  const int result = ring_buffer__consume(ring_.get());
  if (failure_) std::rethrow_exception(failure_);
  if (result < 0) throw os_error("cannot read the probes' ring", -result);
}

uint64_t Probes::newly_lost() {
  const uint32_t first = 0;
  uint64_t count = 0;
  bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object_.get(), "lost"), &first, &count);
  return count - std::exchange(lost_, count);
}

bool Probes::wanted(const bpf_program* program) const {
  return std::string_view(bpf_program__name(program)).starts_with(prefix_);
}

void Probes::load() {
  libbpf_set_print(print_if_asked);
  // Reading the kernel's types takes a while, and they take room, so the layout alone is kept.
  static const KernelLayout kLayout("/sys");
  const KernelLayout::Places places = kLayout.places_for(prefix_);
  object_.reset(
      bpf_object__open_mem(mcscope_probes_start, mcscope_probes_end - mcscope_probes_start, nullptr));
  if (!object_) throw os_error("cannot open the probes");
  if (const int error = -bpf_map__set_initial_value(bpf_object__find_map_by_name(object_.get(), ".rodata"),
                                                    places.data(), sizeof places))
    throw os_error("cannot give the probes the kernel's layout", error);
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, object_.get()) bpf_program__set_autoload(program, wanted(program));

  const int error = -bpf_object__load(object_.get());
  if (error == EPERM) throw Error("loading kernel probes needs root");
  if (error != 0) throw os_error("the kernel refused the probes (MCSCOPE_BPF_LOG=1 shows why)", error);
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
  auto& probes = *static_cast<Probes*>(context);
  const auto& header = *static_cast<const probe_header*>(report);
  const bool other_port = header.port != 0 && probes.port_ != 0 && header.port != probes.port_;
  try {
    if (probes.devices_.is_recorded(text_of(header.device)) && !other_port) probes.handler_(header, report);
    return 0;
  } catch (...) {
    probes.failure_ = std::current_exception();
    return -ECANCELED;
  }
}

}  // namespace mcscope::capture
