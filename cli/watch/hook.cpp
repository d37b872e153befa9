#include "cli/watch/hook.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/child.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/thread.hpp"

namespace mcscope::cli {
namespace {

std::string runnable_program(const std::string& name) {
  const std::string what = fmt::format("--exec: cannot run '{}'", name);
  const std::optional<std::string> path = name.find('/') == name.npos ? capture::find_program(name) : name;
  if (!path || access(path->c_str(), X_OK) != 0) {
    const std::string problem = path ? os_error(what).what() : what + ": it is not in PATH";
    throw Error(problem +
                (name.find(' ') == name.npos ? "" : "; there is no shell, so put arguments into a script"));
  }
  if (std::filesystem::is_directory(*path)) throw os_error(what, EISDIR);
  return *path;
}

std::string change_name(const analyzer::IncidentChange& change) {
  return fmt::format("the {} of incident {} ({})", change.ended ? "end" : "beginning", change.id,
                     change.code);
}

// A program need not read it all.
void feed_input(capture::Child& child, std::string_view& unsent) {
  if (!child.input()) return;
  const ssize_t size = write(child.input().get(), unsent.data(), unsent.size());
  if (size > 0) unsent.remove_prefix(size);
  if (unsent.empty() || (size < 0 && errno != EAGAIN && errno != EINTR)) child.close_input();
}

}  // namespace

Hook::Hook(const std::string& program, size_t runs_a_minute, Duration timeout)
    : program_(runnable_program(program)), runs_a_minute_(runs_a_minute), timeout_(timeout) {
  thread_ = capture::start_thread("mcscope-exec", [this] { work(); });
}

Hook::~Hook() { end_by(kAlways); }

void Hook::end_by(Time deadline) {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    end_ = deadline;
  }
  changed_.notify_one();
  thread_.join();
}

void Hook::finish() {
  end_by(capture::steady_clock() + timeout_);
  for (const analyzer::IncidentChange& change : waiting_) left_out_.push_back(change_name(change));
  waiting_.clear();
}

void Hook::add(const analyzer::IncidentChange& change) {
  const std::lock_guard lock(mutex_);
  // Its severity may have risen, and an end must not overtake its beginning.
  const auto behind = std::find_if(waiting_.rbegin(), waiting_.rend(), [&](const auto& other) {
    return other.severity >= change.severity || other.id == change.id;
  });
  waiting_.insert(behind.base(), change);
  if (waiting_.size() > kMostWaiting) {
    left_out_.push_back(change_name(waiting_.back()));
    waiting_.pop_back();
    ++skipped_;
  }
  changed_.notify_one();
}

std::vector<std::string> Hook::take_messages() {
  const std::lock_guard lock(mutex_);
  if (!left_out_.empty()) messages_.push_back("not run for " + listed(std::exchange(left_out_, {})));
  return std::exchange(messages_, {});
}

void Hook::work() {
  // A service's right to capture is not for its program. This holds for this thread and its children.
  prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
  std::deque<Time> starts;  // of the latest runs
  bool holding = false;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !waiting_.empty() || end_ != kForever; });
    const Time now = capture::steady_clock();
    const Time allowed = starts.size() < runs_a_minute_ ? now : std::max(now, starts.front() + 60 * kSecond);
    if (waiting_.empty() || allowed >= end_) return;
    if (allowed > now) {
      if (!std::exchange(holding, true)) {
        messages_.push_back(
            fmt::format("the limit of {} a minute is reached, so incidents wait; --exec-rate raises it",
                        counted(runs_a_minute_, "run")));
      }
      changed_.wait_for(lock, std::chrono::nanoseconds(allowed - now));
      continue;
    }
    starts.push_back(now);
    if (starts.size() > runs_a_minute_) starts.pop_front();
    const analyzer::IncidentChange change = std::move(waiting_.front());
    waiting_.pop_front();
    holding = holding && !waiting_.empty();
    std::string input = change.json;
    if (skipped_ != 0)
      input.insert(input.size() - 1, fmt::format(",\"skipped\":{}", std::exchange(skipped_, 0)));

    lock.unlock();
    const std::string failure = run(input + "\n");
    lock.lock();
    if (!failure.empty())
      messages_.push_back(printable(fmt::format("for {}, {}", change_name(change), failure)));
  }
}

std::string Hook::run(const std::string& input) const {
  constexpr size_t kLongestQuote = 300;
  try {
    capture::Child child({program_}, capture::Child::Others::closed);
    fcntl(child.input().get(), F_SETFL, O_NONBLOCK);
    const Time began = capture::steady_clock();
    std::string_view unsent = input;
    std::string said;
    std::optional<int> status;
    while (!status && capture::steady_clock() < std::min<Time>(began + timeout_, end_)) {
      std::array pipes = {pollfd{child.input().get(), POLLOUT}, pollfd{child.output().get(), POLLIN},
                          pollfd{child.errors().get(), POLLIN}};
      poll(pipes.data(), pipes.size(), 20);
      status = child.status();
      feed_input(child, unsent);
      capture::read_waiting(child.output(), said);
      capture::read_waiting(child.errors(), said);
      said.erase(0, said.size() - std::min(said.size(), kLongestQuote));
    }
    if (status == 0) return {};
    const std::string_view text = trim(said);
    return fmt::format("{} {}{}{}", program_,
                       status ? fmt::format("ended with status {}", *status)
                              : "was killed after " + duration_text(capture::steady_clock() - began),
                       text.empty() ? "" : ": ", text.substr(text.rfind('\n') + 1));
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace mcscope::cli
