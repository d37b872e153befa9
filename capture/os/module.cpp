#include "capture/os/module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/output.hpp"
#include "capture/os/files.hpp"

// The descriptor of a module's file. Only the portable program defines it.
MCSCOPE_EXPORT __attribute__((weak)) int mcscope_embedded_module(std::string_view module);

namespace mcscope::capture {
namespace {

// The loader's message starts with the library that it misses, or that lacks a version.
std::string loading_failure(std::string_view module, const std::string& message) {
  const std::string library = std::filesystem::path(message.substr(0, message.find(':'))).filename();
  if (!library.starts_with("libib") && !library.starts_with("librdmacm.") && !library.starts_with("libmlx5."))
    return fmt::format("the {} module cannot be loaded: {}", module, message);
  if (message.find(": version `") != std::string::npos) {
    return fmt::format("this host's rdma-core is too old for the {} module, which needs release 32: {}",
                       module, message);
  }
  const bool of_diagnostics = library.starts_with("libibnetdisc.") || library.starts_with("libibmad.");
  return fmt::format("the {} module needs {}, which this host lacks: {}", module,
                     of_diagnostics ? "rdma-core's infiniband-diags" : "rdma-core", message);
}

std::filesystem::path cache_folder() {
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", "mcscope"), {"HOME", ".cache/mcscope"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && folder[0] == '/') return std::filesystem::path(folder) / below;
  }
  throw Error("there is no folder for the library that is preloaded; set HOME or XDG_CACHE_HOME");
}

// A process that outlives us goes on preloading the path. One in /proc or /tmp might be another user's by
// then.
std::string cached_copy(std::string_view module, const std::string& contents) {
  const std::filesystem::path folder = cache_folder();
  std::string path = folder / fmt::format("{}-{:016x}.so", module, std::hash<std::string>()(contents));
  const std::string what = fmt::format("{}: cannot hold the {} library (XDG_CACHE_HOME names another folder)",
                                       folder.string(), module);
  std::error_code failure;
  std::filesystem::create_directories(folder.parent_path(), failure);
  if (failure) throw os_error(what, failure.value());
  struct stat status {};
  if ((mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) || stat(folder.c_str(), &status) != 0)
    throw os_error(what);
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    throw Error(what + ": another user could replace it there");
  struct statvfs disk {};
  if (statvfs(folder.c_str(), &disk) != 0) throw os_error(what);
  if ((disk.f_flag & ST_NOEXEC) != 0) throw Error(what + ": it is mounted noexec");
  if (read_text(path) == contents) return path;

  // The hosts of a cluster share the folder, and may all start at once.
  std::string draft = path + ".XXXXXX";
  const Descriptor file(mkstemp(draft.data()));
  if (!file) throw os_error(what);
  try {
    write_all(file, {reinterpret_cast<const uint8_t*>(contents.data()), contents.size()}, what);
    if (fchmod(file.get(), 0644) != 0 || fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)
      throw os_error(what);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
  return path;
}

}  // namespace

std::string module_path(std::string_view module) {
  if (mcscope_embedded_module != nullptr)
    return fmt::format("/proc/self/fd/{}", mcscope_embedded_module(module));
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::string path = program.parent_path().parent_path() / "lib" / "mcscope" / fmt::format("{}.so", module);
  if (!std::filesystem::exists(path)) {
    throw Error(fmt::format("this mcscope was built or installed without its {} module ({})", module, path));
  }
  return path;
}

std::string lasting_module_path(std::string_view module) {
  const std::string path = module_path(module);
  return mcscope_embedded_module != nullptr ? cached_copy(module, require_text(path)) : path;
}

void* module_symbol(std::string_view module, const char* symbol) {
  void* handle = dlopen(module_path(module).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (found == nullptr) throw Error(loading_failure(module, dlerror()));
  return found;
}

}  // namespace mcscope::capture
