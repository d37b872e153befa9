#include "base/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope {
namespace {

std::optional<uint64_t> number_in_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? parse_number(text) : std::nullopt;
}

// Some file systems have no owners, or do not let root give a file away, and the file is of use anyway.
void give_to_caller(const Descriptor& file) {
  const auto user = number_in_variable("SUDO_UID");
  if (getuid() != 0 || !user) return;
  const auto group = static_cast<gid_t>(number_in_variable("SUDO_GID").value_or(-1));
  [[maybe_unused]] const int refused = fchown(file.get(), static_cast<uid_t>(*user), group);
}

}  // namespace

Output::Output(std::string name, Holds kind, bool replace)
    : path(std::move(name)),
      holds(kind),
      file(
          open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, holds == Holds::packets ? 0600 : 0666)),
      created(file) {
  if (!created && errno == EEXIST) file.reset(open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw os_error(path);
  regular = S_ISREG(status.st_mode);
  if (!created && !replace && (regular || S_ISBLK(status.st_mode)))
    throw Error(path + " exists; --force overwrites it");
  if (created) give_to_caller(file);
}

void Output::clear() const {
  if (created || !regular) return;
  if (ftruncate(file.get(), 0) != 0) throw os_error(path);
  if (holds != Holds::packets) return;
  fchmod(file.get(), 0600);
  give_to_caller(file);
}

void Output::close() {
  if (file && ::close(file.release()) != 0) throw os_error(path);
}

void write_all(const Descriptor& file, Bytes bytes, const std::string& what) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (written < 0) throw os_error(what);
    bytes = bytes.subspan(written);
  }
}

void write_file(const std::string& path, Holds holds, bool replace, std::string_view contents) {
  Output output(path, holds, replace);
  output.clear();
  write_all(output.file, {reinterpret_cast<const uint8_t*>(contents.data()), contents.size()}, path);
  output.close();
}

void make_folder(const std::string& path) {
  std::filesystem::path so_far;
  for (const auto& part : std::filesystem::path(path)) {
    std::error_code error;
    if (std::filesystem::create_directory(so_far /= part, error))
      give_to_caller(Descriptor(open(so_far.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
    if (error) throw os_error(path, error.value());
  }
}

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != 0) return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Descriptor nameless_file() {
  std::string path = temporary_folder() + "/mcscope.XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
}

}  // namespace mcscope
