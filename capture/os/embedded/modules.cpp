// The modules inside the portable program. cmake/Portable.cmake lists them in modules.inc.
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/output.hpp"
#include "capture/os/module.hpp"

// Each is a name with its NUL, a size of 8 bytes, and the file. An empty name ends them.
#define MCSCOPE_EMBED(name, file) ".asciz \"" name "\"\n.8byte 2f - 1f\n1: .incbin \"" file "\"\n2:\n"
asm(".pushsection .rodata\nkEmbeddedModules:\n"
#include "modules.inc"
    ".byte 0\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const uint8_t kEmbeddedModules[];

namespace {

using namespace mcscope;

Bytes embedded(std::string_view module) {
  for (const uint8_t* entry = kEmbeddedModules; *entry != 0;) {
    const std::string_view name = reinterpret_cast<const char*>(entry);
    const uint8_t* size = entry + name.size() + 1;
    const Bytes file(size + sizeof(uint64_t), load<uint64_t>(size));
    if (name == module) return file;
    entry = file.data() + file.size();
  }
  throw Error("the portable mcscope is built without its " + std::string(module) + " module");
}

}  // namespace

// The files stay open for good: the loader knows a library by its path, so no other may get the same.
MCSCOPE_EXPORT int mcscope_embedded_module(std::string_view module) {
  static std::mutex mutex;
  static std::map<std::string, Descriptor> files;
  const std::lock_guard lock(mutex);
  const std::string name(module);
  if (!files.contains(name)) {
    const Bytes contents = embedded(module);
    const std::string what = "the " + name + " module cannot be unpacked";
    Descriptor file(memfd_create(("mcscope-" + name).c_str(), MFD_CLOEXEC));
    if (!file) throw os_error(what);
    write_all(file, contents, what);
    files[name] = std::move(file);
  }
  return files[name].get();
}
