// --exec: a program of the user's hears of each incident.
#include "cli/host_arguments.hpp"
#include "cli/watch/hook.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

class ExecPart : public WatchPart {
 public:
  std::vector<Option> options() override {
    return {
        {"--exec", &program_, "FILE", "Run this program for each incident, with its JSON on standard input"},
        {"--exec-rate", &rate_, "N", "Run it at most N times a minute (20)"},
        {"--exec-timeout", &timeout_, "SECONDS", "Kill it after this long (10)"}};
  }

  void start(WatchContext& context) override {
    if (program_.empty()) {
      if (rate_ || timeout_) throw Error("--exec-rate and --exec-timeout need --exec PROGRAM");
      return;
    }
    context_ = &context;
    hook_.emplace(program_, within<size_t>("--exec-rate", rate_.value_or(20), 1, 60'000),
                  positive_duration(timeout_.value_or(10), "--exec-timeout"));
  }

  void take(const analyzer::LiveUpdate& update) override {
    if (!hook_) return;
    for (const analyzer::IncidentChange& change : update.changes) hook_->add(change);
    if (update.last) hook_->finish();
    for (const std::string& line : hook_->take_messages()) context_->tell("--exec: " + line + "\n");
  }

 private:
  std::string program_;
  std::optional<uint64_t> rate_;
  std::optional<double> timeout_;
  WatchContext* context_ = nullptr;
  std::optional<Hook> hook_;
};

}  // namespace

std::unique_ptr<WatchPart> exec_part() { return std::make_unique<ExecPart>(); }

}  // namespace mcscope::cli
