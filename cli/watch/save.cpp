// `watch --save`: asks the agents for the packets around each incident, and writes their answers as one file.
#include <algorithm>
#include <future>
#include <list>
#include <mutex>

#include "analyzer/engine.hpp"
#include "base/text.hpp"
#include "capture/agent/keeper.hpp"
#include "capture/os/clock.hpp"
#include "cli/watch/part.hpp"
#include "cli/watch/saved_files.hpp"

namespace mcscope::cli {
namespace {

class Saver final : public WatchPart {
 public:
  std::vector<Option> options() override {
    return {{"--save", &folder_, "DIR", "Keep the packets around each incident in this folder"},
            {"--save-size", &size_, "SIZE", "Remove the oldest saved files past this size, in place of 1G"},
            {"--save-memory", &memory_, "SIZE",
             "Hold this much of each host's newest packets, in place of 256M"}};
  }

  void start(WatchContext& context) override {
    if (folder_.empty()) {
      if (!size_.empty() || !memory_.empty()) throw Error("--save-size and --save-memory need --save DIR");
      return;
    }
    const uint64_t size = parse_size("--save-size", size_.empty() ? "1G" : size_, 1 << 20, uint64_t{1} << 42);
    context.keep =
        parse_size("--save-memory", memory_.empty() ? "256M" : memory_, 1 << 20, uint64_t{64} << 30);
    context.agent_arguments = {"--keep", std::to_string(context.keep)};
    files_.emplace(folder_, size);
    file_size_ = std::min(size / 4, kLargestFile);
    context_ = &context;
    context.analysis.on_kept_packets(
        [answers = answers_](const std::string& stream, const wire::KeptPackets& kept) {
          answers->add(stream, kept);
        });
  }

  void take(const analyzer::LiveUpdate& update) override {
    if (!files_) return;
    for (const analyzer::IncidentChange& change : update.changes) {
      if (change.code->stage == analyzer::Stage::capture) continue;
      if (!change.ended) saved_until_[change.id] = change.when.to;
      const bool went_on = change.count != 0 && change.when.to > saved_until_[change.id] + kSecond / 2;
      if (!change.ended || went_on) ask(change, update.last);
      if (change.ended) saved_until_.erase(change.id);
    }
    write_answered(update.last);
  }

  void finish() override {
    for (auto& writing : writings_) context_->tell(writing.get());
  }

 private:
  static constexpr uint64_t kLargestFile = 64 << 20;
  static constexpr size_t kMostAtOnce = 8;
  static constexpr size_t kMostHit = 16;
  static constexpr size_t kMostWitnesses = 3;
  static constexpr Duration kPatience = 60 * kSecond;

  struct Request {
    struct Answer {
      Buffer file;
      bool whole = false;
    };
    uint64_t incident = 0;
    analyzer::Code code;
    std::string name;
    Duration asked = capture::steady_clock();
    std::map<std::string, Answer> answers;  // by stream
  };

  // The streams' threads fill them in.
  struct Answers {
    void add(const std::string& stream, const wire::KeptPackets& kept) {
      const std::scoped_lock lock(mutex);
      const auto request = requests.find(kept.request);
      if (request == requests.end()) return;
      const auto answer = request->second.answers.find(stream);
      if (answer == request->second.answers.end() || answer->second.file.size() > 2 * kLargestFile) return;
      append(answer->second.file, kept.piece);
      answer->second.whole = kept.last;
    }

    std::mutex mutex;
    std::map<uint64_t, Request> requests;
  };

  static std::string not_saved(uint64_t incident, std::string_view why) {
    return fmt::format("mcscope: warning: the packets of #{} were not saved: {}\n", incident, printable(why));
  }

  void ask(const analyzer::IncidentChange& change, bool too_late) {
    std::vector<analyzer::IncidentSource> chosen;
    std::array<size_t, 2> room{kMostHit, kMostWitnesses};
    for (const analyzer::IncidentSource& source : change.sources) {
      if (size_t& left = room[source.witness]; left != 0) chosen.push_back(source), --left;
    }
    std::unique_lock lock(answers_->mutex);
    if (too_late || chosen.empty() || !context_->ask)
      return context_->tell(not_saved(change.id, "its hosts' captures have ended"));
    if (answers_->requests.size() + writings_.size() >= kMostAtOnce)
      return context_->tell(not_saved(change.id, "too many others are being saved"));
    Request& request =
        answers_->requests[++last_request_] = {change.id, change.code, SavedFiles::name_for(change)};
    for (const analyzer::IncidentSource& source : chosen) request.answers[source.name];
    lock.unlock();
    for (const auto& [stream, when, witness] : chosen) {
      // If not all of a long incident fits, the first file has its start already.
      const Time focus = change.ended && when.to - when.from > 10 * kSecond ? when.to : when.from;
      const capture::Excerpt excerpt{when.from, when.to, focus, file_size_ / chosen.size(), change.groups};
      context_->ask(stream, capture::KeepRequest{last_request_, excerpt}.line());
    }
  }

  // A disk that hangs must not hold up the watch.
  void write_answered(bool last) {
    const std::scoped_lock lock(answers_->mutex);
    for (auto entry = answers_->requests.begin(); entry != answers_->requests.end();) {
      Request& request = entry->second;
      const bool answered =
          std::ranges::all_of(request.answers, [](const auto& one) { return one.second.whole; });
      if (!answered && !last && capture::steady_clock() - request.asked < kPatience) {
        ++entry;
        continue;
      }
      writings_.push_back(std::async(std::launch::async, &Saver::write, this, std::move(request)));
      entry = answers_->requests.erase(entry);
    }
    writings_.remove_if([&](std::future<std::string>& writing) {
      if (writing.wait_for(std::chrono::milliseconds(0)) != std::future_status::ready) return false;
      context_->tell(writing.get());
      return true;
    });
  }

  // The watch's options may name hosts that the file lacks, so it is first tried without them.
  bool shows(const std::string& path, analyzer::Code code) const {
    const auto shows_with = [&](const analyzer::Options& options) {
      try {
        const auto analysis = analyzer::analyze({path}, options);
        return std::ranges::any_of(analysis->incidents,
                                   [&](const analyzer::Incident& one) { return one.code == code; });
      } catch (const Error&) {
        return false;
      }
    };
    return shows_with({}) || shows_with(context_->analysis.options());
  }

  // Returns what to tell.
  std::string write(Request request) {
    std::vector<Buffer> parts;
    std::vector<std::string> lacking;
    for (auto& [stream, answer] : request.answers) {
      if (answer.whole && !answer.file.empty()) {
        parts.push_back(std::move(answer.file));
      } else {
        lacking.push_back(stream +
                          (answer.whole ? " no longer held them (see --save-memory)" : " did not answer"));
      }
    }
    if (parts.empty()) return not_saved(request.incident, listed(lacking));
    try {
      const std::scoped_lock lock(writing_);
      const std::string path = files_->write(request.name, std::exchange(parts, {}));
      std::string told = fmt::format("Saved #{} in {}", request.incident, printable(path));
      if (!lacking.empty()) told += "; " + printable(listed(lacking));
      if (!shows(path, request.code))
        told += fmt::format("; the file holds too little to show the {} by itself", request.code);
      return told + "\n";
    } catch (const std::exception& error) {
      return not_saved(request.incident, error.what());
    }
  }

  std::string folder_;
  std::string size_;
  std::string memory_;
  WatchContext* context_ = nullptr;
  std::optional<SavedFiles> files_;
  uint64_t file_size_ = 0;
  std::map<uint64_t, Time> saved_until_;  // by open incident
  uint64_t last_request_ = 0;
  std::shared_ptr<Answers> answers_ = std::make_shared<Answers>();
  std::mutex writing_;
  std::list<std::future<std::string>> writings_;
};

}  // namespace

std::unique_ptr<WatchPart> save_part() { return std::make_unique<Saver>(); }

}  // namespace mcscope::cli
