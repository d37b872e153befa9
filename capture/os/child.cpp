#include "capture/os/child.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {
namespace {

Descriptor without_blocking(Descriptor end) {
  fcntl(end.get(), F_SETFL, O_NONBLOCK);
  return end;
}

// posix_spawn_file_actions_addclosefrom_np needs glibc 2.34.
void close_others(posix_spawn_file_actions_t& files) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const auto number = static_cast<int>(parse_number(entry.path().filename().native()).value_or(0));
    if (number > STDERR_FILENO) posix_spawn_file_actions_addclose(&files, number);
  }
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw os_error("cannot make a pipe");
  read.reset(ends[0]);
  write.reset(ends[1]);
}

Child::Child(const std::vector<std::string>& command, Others others) {
  std::signal(SIGCHLD, SIG_DFL);  // where it was inherited as ignored, the kernel would discard the status
  Pipe input, output, errors;
  const std::vector<char*> words = exec_pointers(command);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.read.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.write.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors.write.get(), STDERR_FILENO);
  if (others == Others::closed) close_others(files);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int failure = posix_spawnp(&pid_, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) throw os_error("cannot run " + command[0], failure);

  input_ = std::move(input.write);
  output_ = without_blocking(std::move(output.read));
  errors_ = without_blocking(std::move(errors.read));
}

Child::~Child() {
  if (status()) return;
  signal(SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
}

void Child::signal(int number) {
  if (!status_) kill(-pid_, number);
}

std::optional<int> Child::status() {
  constexpr int kLost = 255;
  if (status_) return status_;
  int raw = 0;
  const pid_t ended = waitpid(pid_, &raw, WNOHANG);
  if (ended < 0) status_ = kLost;
  if (ended > 0) status_ = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
  return status_;
}

bool read_waiting(Descriptor& pipe, std::string& into) {
  if (!pipe) return false;
  std::array<char, 65536> buffer;
  const ssize_t size = read(pipe.get(), buffer.data(), buffer.size());
  if (size > 0) into.append(buffer.data(), size);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) pipe.reset();
  return size > 0;
}

std::vector<char*> exec_pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::optional<std::string> find_program(const std::string& name) {
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split(folders != nullptr ? folders : "/usr/bin:/bin", ':')) {
    std::string path = std::string(folder.empty() ? "." : folder) + "/" + name;
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

}  // namespace mcscope::capture
