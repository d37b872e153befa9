#include "capture/os/module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"

namespace mcscope::capture {

std::string module_path(std::string_view module) {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::string path = program.parent_path().parent_path() / "lib" / "mcscope" / fmt::format("{}.so", module);
  if (!std::filesystem::exists(path)) {
    throw Error(fmt::format("this mcscope was built or installed without its {} module ({})", module, path));
  }
  return path;
}

void* module_symbol(std::string_view module, const char* symbol) {
  void* handle = dlopen(module_path(module).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (found == nullptr) throw Error(fmt::format("the {} module cannot be loaded: {}", module, dlerror()));
  return found;
}

}  // namespace mcscope::capture
