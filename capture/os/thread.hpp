#pragma once

#include <pthread.h>

#include <csignal>
#include <optional>
#include <thread>

namespace mcscope::capture {

// A named thread that takes no signals: they stay with the main thread, and a broken pipe or a file size
// limit becomes an error of the write.
template <class Work>
std::thread start_thread(const char* name, Work work, std::optional<int> cpu = {}) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([name, cpu, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    if (cpu) {
      cpu_set_t only{};
      CPU_SET(*cpu, &only);
      pthread_setaffinity_np(pthread_self(), sizeof only, &only);
    }
    work();
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace mcscope::capture
