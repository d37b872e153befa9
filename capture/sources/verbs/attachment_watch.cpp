#include "capture/sources/verbs/attachment_watch.hpp"

#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "capture/os/thread.hpp"

namespace mcscope::capture::verbs {
namespace {

// A change shows in the list only once the adapter has made it, so listings follow at growing intervals.
constexpr Duration kSoonestListing = 2 * kMillisecond;
constexpr Duration kLatestListing = kSecond;
constexpr Duration kLongestWait = 50 * kMillisecond;

}  // namespace

AttachmentWatch::AttachmentWatch(const Port& port) {
  const auto index = static_cast<uint32_t>(ibv_get_device_index(port.context->device));
  module_function<OpenAttachmentList>("probes", "mcscope_open_attachment_list")(
      {port.device, index, port.number}, list_);
  list();
  thread_ = start_thread("mcscope-follow", [this] { run(); });
}

AttachmentWatch::~AttachmentWatch() {
  stopping_ = true;
  thread_.join();
}

AttachmentWatch::Listing AttachmentWatch::take() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
  has_news_ = false;
  return std::move(latest_);
}

void AttachmentWatch::list() {
  Listing listing{.began = wall_clock()};
  listing.groups = list_->read();
  const std::lock_guard lock(mutex_);
  latest_ = std::move(listing);
  has_news_ = true;
}

void AttachmentWatch::run() {
  try {
    Duration pause = kLatestListing;
    Duration listed = steady_clock();
    while (!stopping_) {
      const bool changed = list_->wait_for_change(std::min(pause, kLongestWait));
      if (!changed && steady_clock() - listed < pause) continue;
      pause = changed ? kSoonestListing : std::min(4 * pause, kLatestListing);
      list();
      listed = steady_clock();
    }
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    failure_ = error.what();
    has_news_ = true;
  }
}

}  // namespace mcscope::capture::verbs
