#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "capture/sources/verbs/port.hpp"
#include "capture/taps/host/attachments.hpp"

namespace mcscope::capture::verbs {

// Keeps up with the groups that programs have attached on a port. Listing them is slow, so it has a thread.
class AttachmentWatch {
 public:
  struct Listing {
    std::set<AttachedGroup> groups;
    Time began = 0;
  };

  // The first listing is ready once it is made. Throws Error.
  explicit AttachmentWatch(const Port& port);
  AttachmentWatch(const AttachmentWatch&) = delete;
  ~AttachmentWatch();

  bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
  // The latest. Throws Error if the watch has failed.
  Listing take();

 private:
  void list();
  void run();

  std::unique_ptr<AttachmentList> list_;
  std::mutex mutex_;
  Listing latest_;
  std::string failure_;
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace mcscope::capture::verbs
