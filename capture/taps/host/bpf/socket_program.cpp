#include "capture/taps/host/bpf/socket_program.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "capture/os/module.hpp"
#include "wire/events/socket.hpp"

extern "C" const char mcscope_sockets_start[], mcscope_sockets_end[];

namespace mcscope::capture {

SocketProgram::SocketProgram(const char* name) {
  if (!std::filesystem::exists("/sys/kernel/btf/vmlinux"))
    throw Error("the kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
  libbpf_set_print(print_if_asked);
  bpf_object* object =
      bpf_object__open_mem(mcscope_sockets_start, mcscope_sockets_end - mcscope_sockets_start, nullptr);
  if (object == nullptr) throw os_error("cannot open the probes");
  object_.reset(object);
  bpf_program* wanted = bpf_object__find_program_by_name(object, name);
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, object) bpf_program__set_autoload(program, program == wanted);
  if (const int error = -bpf_object__load(object); error != 0) {
    if (error == EPERM) throw Error("loading kernel probes needs root");
    throw os_error("the kernel refused the probe (MCSCOPE_BPF_LOG=1 shows why)", error);
  }
  link_.reset(bpf_program__attach(wanted));
  if (const int error = errno; !link_)
    throw os_error(std::string("cannot attach ") + bpf_program__section_name(wanted), error);
}

MCSCOPE_EXPORT void mcscope_open_socket_probes(std::string_view name, const TapOptions& options,
                                               Recorder& recorder, std::unique_ptr<Tap>& opened) {
  opened = name == wire::kDropsTap ? open_drops_tap(options, recorder) : open_socket_joins_tap(recorder);
}

}  // namespace mcscope::capture
