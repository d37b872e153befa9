#include "capture/collect/pushed_agents.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/files.hpp"

namespace mcscope::capture {
namespace {

std::string find_portable_build() {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  if (dlsym(RTLD_DEFAULT, "mcscope_embedded_module") != nullptr) return self;
  const std::filesystem::path prefix = self.parent_path().parent_path();
  const std::filesystem::path built = prefix / "portable/mcscope";
  const std::filesystem::path installed = prefix / "lib/mcscope/portable/mcscope";
  for (const std::filesystem::path& path : {built, installed}) {
    if (std::filesystem::exists(path)) return path;
  }
  throw Error(
      fmt::format("--push needs the portable build of mcscope, which is neither at {} nor at {}\n"
                  "`./dev portable` makes it in the source tree, and --push-file FILE takes it from anywhere",
                  built.string(), installed.string()));
}

std::string read_program(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw Error(fmt::format("--push-file: {}: {}", path, error.message()));
  constexpr uintmax_t kLargest = 1 << 30;
  if (size > kLargest) throw Error(fmt::format("--push-file: {} is too large to be mcscope", path));
  return require_text(path);
}

std::string architecture_of(const std::string& path, std::string_view content) {
  if (content.starts_with("#!")) return {};
  if (content.size() < sizeof(Elf64_Ehdr) || !content.starts_with(ELFMAG))
    throw Error(
        fmt::format("--push-file: {} is not a program; `./dev portable` builds the one to push", path));
  switch (load<Elf64_Ehdr>(reinterpret_cast<const uint8_t*>(content.data())).e_machine) {
    case EM_X86_64: return "x86_64";
    case EM_AARCH64: return "aarch64";
    case EM_PPC64: return "ppc64le";
    case EM_RISCV: return "riscv64";
    default:
      throw Error(fmt::format("--push-file: {} is for an architecture that mcscope does not know", path));
  }
}

}  // namespace

PushedAgents::PushedAgents(std::vector<std::string> paths) {
  if (paths.empty()) paths.push_back(find_portable_build());
  for (const std::string& path : paths) {
    File file{.path = path, .content = read_program(path)};
    file.architecture = architecture_of(path, file.content);
    for (const File& other : files_) {
      if (other.architecture == file.architecture)
        throw Error(fmt::format("--push-file: {} and {} are for the same architecture", other.path, path));
    }
    files_.push_back(std::move(file));
  }
}

std::string_view PushedAgents::content_for(std::string_view architecture) const {
  for (const std::string_view wanted : {architecture, std::string_view()}) {
    for (const File& file : files_) {
      if (file.architecture == wanted) return file.content;
    }
  }
  std::vector<std::string> known;
  for (const File& file : files_) known.push_back(file.architecture);
  throw Error(
      fmt::format("its architecture is {0}, and the agent is for {1}; run `./dev portable` on {0}, and "
                  "give --push-file once for each architecture",
                  printable(architecture), listed(known)));
}

}  // namespace mcscope::capture
