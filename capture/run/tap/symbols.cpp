// Finds the functions behind the hooks, and leads programs that load the RDMA libraries by hand to the hooks.
#include <dlfcn.h>

#include <atomic>
#include <string_view>

#include "capture/run/tap/channel.hpp"

namespace mcscope::tap {
namespace {

using Lookup = void* (*)(void*, const char*) noexcept;

__attribute__((noinline)) Lookup real_dlsym() {
  static std::atomic<Lookup> found;
  if (const Lookup known = found) return known;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (void* symbol = dlvsym(RTLD_NEXT, "dlsym", version)) return found = reinterpret_cast<Lookup>(symbol);
  }
  __builtin_trap();
}

__attribute__((noinline)) bool is_rdma_name(const char* symbol) {
  const std::string_view name = symbol;
  return name.starts_with("ibv_") || name.starts_with("rdma_") || name.starts_with("mlx5dv_") ||
         name.starts_with("umad_");
}

// A library that stands in for one of those looks up the real one, and must get it: our hook would call back.
bool defines_too(const void* caller, const char* name) {
  Dl_info callers{}, next{};
  const void* symbol = real_dlsym()(RTLD_NEXT, name);
  return symbol != nullptr && dladdr(caller, &callers) != 0 && dladdr(symbol, &next) != 0 &&
         callers.dli_fbase == next.dli_fbase;
}

// Before glibc 2.36, RTLD_NEXT finds a symbol's oldest version, whose structures differ.
void* current_version(void* symbol, const char* name) {
  for (const auto& [oldest, current] : {std::pair{"IBVERBS_1.0", "IBVERBS_1.1"}, {"MLX5_1.0", "MLX5_1.2"}}) {
    void* newer = dlvsym(RTLD_NEXT, name, current);
    if (newer != nullptr && dlvsym(RTLD_NEXT, name, oldest) == symbol) symbol = newer;
  }
  dlerror();
  return symbol;
}

__attribute__((noinline)) void* hook_or_real(void* handle, const char* name, const void* caller) {
  Dl_info own{}, first{};
  void* hook = real_dlsym()(RTLD_DEFAULT, name);
  const bool ours = hook != nullptr && dladdr(hook, &first) != 0 && dladdr(&shared, &own) != 0 &&
                    own.dli_fbase == first.dli_fbase && !defines_too(caller, name);
  void* real = real_dlsym()(handle, name);  // last, so that dlerror() speaks of it
  return ours && real != nullptr ? hook : real;
}

}  // namespace

void* next_symbol(const char* library, const char* name) {
  const KeepErrno keep;
  if (void* symbol = real_dlsym()(RTLD_NEXT, name)) return current_version(symbol, name);
  // It was loaded with RTLD_LOCAL. The handle is kept, so that the address stays good.
  void* handle = dlopen(library, RTLD_LAZY);
  return handle == nullptr ? nullptr : real_dlsym()(handle, name);
}

}  // namespace mcscope::tap

// RTLD_NEXT and RTLD_DEFAULT depend on the caller's address, so the last call must be a jump: this file is
// always optimised.
MCSCOPE_HOOK void* dlsym(void* handle, const char* name) noexcept {
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && mcscope::tap::is_rdma_name(name))
    return mcscope::tap::hook_or_real(handle, name, __builtin_return_address(0));
  return mcscope::tap::real_dlsym()(handle, name);
}
