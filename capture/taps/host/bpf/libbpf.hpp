// What the taps that load BPF programs share.
#pragma once

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <bpf/libbpf_version.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

static_assert(LIBBPF_MAJOR_VERSION >= 1,
              "an older libbpf returns encoded errors, which would pass for objects");

namespace mcscope::capture {

struct Release {
  void operator()(bpf_object* object) const { bpf_object__close(object); }
  void operator()(bpf_link* link) const { bpf_link__destroy(link); }
  void operator()(ring_buffer* ring) const { ring_buffer__free(ring); }
  void operator()(btf* types) const { btf__free(types); }
};

[[gnu::format(printf, 2, 0)]] inline int print_if_asked(libbpf_print_level level, const char* format,
                                                        va_list arguments) {
  if (level == LIBBPF_DEBUG || std::getenv("MCSCOPE_BPF_LOG") == nullptr) return 0;
  return std::vfprintf(stderr, format, arguments);
}

}  // namespace mcscope::capture
