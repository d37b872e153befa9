// SPDX-License-Identifier: GPL-2.0-or-later
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <ctime>

#include "analyzer/engine.hpp"
#include "base/descriptor.hpp"
#include "dissectors/reading.hpp"

namespace mcscope::dissectors {
namespace {

// Wireshark reads a live capture from a regular file too. The kernel gives no read lease on a file that is
// open for writing; NFS often gives none at all, so only a fresh file is asked.
bool is_being_written(const char* path, const struct stat& status) {
  constexpr time_t kFreshSeconds = 10;
  if (std::time(nullptr) - status.st_mtime > kFreshSeconds) return false;
  const Descriptor file(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  // A broken lease would otherwise send SIGIO, which ends the process. Closing the file gives the lease back.
  if (!file || fcntl(file.get(), F_SETSIG, SIGURG) != 0) return true;
  return fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

class ReadAhead final : public Reading {
 public:
  explicit ReadAhead(std::string path) : path_(std::move(path)), reader_(path_) {}

  bool is_ahead() const override { return true; }

  // Read filters and ignored frames change Wireshark's numbers, but not where a frame lies in the file.
  Position add(const McscopeFrame& given, const wire::Frame& /*frame*/,
               const wire::Packet& /*packet*/) override {
    const wire::ReadFrame* found = nullptr;
    while (reader_.bookmark().offset <= given.offset && (found = reader_.next()) != nullptr) {
    }
    if (found == nullptr || found->interface == wire::kNoInterface) return {};
    return {found->number, found->interface, &reader_.interfaces()[found->interface]};
  }

  std::shared_ptr<const analyzer::Analysis> conclude() override {
    return analyzer::analyze({path_}, preferred_options());
  }

 private:
  std::string path_;
  wire::CaptureReader reader_;
};

}  // namespace

std::unique_ptr<Reading> read_ahead(const char* path, uint64_t largest) {
  struct stat status {};
  if (path == nullptr || std::string_view(path) == "-" || stat(path, &status) != 0 ||
      !S_ISREG(status.st_mode) || static_cast<uint64_t>(status.st_size) > largest ||
      is_being_written(path, status))
    return nullptr;
  try {
    return std::make_unique<ReadAhead>(path);
  } catch (const Error&) {
    return nullptr;  // one of the many formats that only Wireshark reads
  }
}

}  // namespace mcscope::dissectors
