#include "cli/watch/saved_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/output.hpp"

namespace mcscope::cli {
namespace {

constexpr std::string_view kUnfinished = ".part";

bool is_saved_name(std::string_view name) {
  if (name.ends_with(kUnfinished)) name.remove_suffix(kUnfinished.size());
  return fnmatch("mcscope-+([0-9])T+([0-9])Z-+([0-9])-+([a-z-]).pcapng", std::string(name).c_str(),
                 FNM_EXTMATCH) == 0;
}

}  // namespace

SavedFiles::SavedFiles(std::filesystem::path folder, uint64_t size)
    : folder_(std::move(folder)), size_(size) {
  make_folder(folder_);
  if (faccessat(AT_FDCWD, (folder_ / ".").c_str(), W_OK | X_OK, AT_EACCESS) != 0) throw os_error(folder_);
}

std::string SavedFiles::name_for(const analyzer::IncidentChange& change) {
  std::string time = rfc3339(change.when.from);
  time.resize(time.find('.'));
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  return fmt::format("mcscope-{}Z-{}-{}{}.pcapng", time, change.id, change.code, change.ended ? "-end" : "");
}

void SavedFiles::make_room(uint64_t size) const {
  std::map<std::tuple<time_t, int64_t, std::filesystem::path>, uint64_t> own;
  std::error_code left_to_open;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, left_to_open)) {
    struct stat status {};
    if (!is_saved_name(entry.path().filename().native()) || lstat(entry.path().c_str(), &status) != 0 ||
        !S_ISREG(status.st_mode))
      continue;
    size += own[{status.st_mtim.tv_sec, status.st_mtim.tv_nsec, entry.path()}] =
        static_cast<uint64_t>(status.st_size);
  }
  for (auto oldest = own.begin(); oldest != own.end() && size > size_; ++oldest) {
    const std::filesystem::path& path = std::get<2>(oldest->first);
    if (unlink(path.c_str()) != 0) throw os_error(path);
    size -= oldest->second;
  }
}

std::string SavedFiles::write(const std::string& name, const std::vector<Buffer>& parts) const {
  uint64_t size = 0;
  for (const Buffer& part : parts) size += part.size();
  if (size > size_) throw Error("the hosts' state alone is larger than --save-size");
  make_room(size);
  std::string path = folder_ / name;
  const std::string unfinished = path + std::string(kUnfinished);
  Output output(unfinished, Holds::packets, false);
  try {
    for (const Buffer& part : parts) write_all(output.file, part, path);
    output.close();
    if (rename(unfinished.c_str(), path.c_str()) != 0) throw os_error(path);
  } catch (const Error&) {
    unlink(unfinished.c_str());
    throw;
  }
  return path;
}

}  // namespace mcscope::cli
