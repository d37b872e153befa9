// A place without numbers, such as a program's tap, may hold what the numbered places lack. Its packets then
// stand for the gap, which is not counted a second time.
#include <deque>

#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {
namespace {

class FilledGaps final : public Matcher {
 public:
  explicit FilledGaps(std::unique_ptr<Matcher> all) : all_(std::move(all)) {}

  const Message* next() override {
    if (waiting_.empty()) {
      const Message* message = nullptr;
      while ((message = all_->next()) != nullptr && message->origin == Message::kNowhere) {
        if (!filled_) waiting_.push_back(*message);
      }
      filled_ = message != nullptr && !message->number;
      if (filled_) waiting_.clear();
      if (waiting_.empty()) return message;
      if (message != nullptr) waiting_.push_back(*message);
    }
    given_ = std::move(waiting_.front());
    waiting_.pop_front();
    return &given_;
  }

 private:
  std::unique_ptr<Matcher> all_;
  std::deque<Message> waiting_;
  Message given_;
  bool filled_ = false;
};

}  // namespace

std::unique_ptr<Matcher> without_filled_gaps(std::unique_ptr<Matcher> all) {
  return std::make_unique<FilledGaps>(std::move(all));
}

}  // namespace mcscope::analyzer
