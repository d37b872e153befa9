// Without --hosts, the agent runs within the watch and hands its blocks straight to the analysis.
#include <fcntl.h>

#include <future>
#include <thread>

#include "capture/os/child.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

class ThisHost final : public WatchPart {
 public:
  void start(WatchContext& context) override {
    if (context.remote) return;
    CaptureArguments arguments = context.capture;
    // The analysis reads the numbers of whole packets by itself.
    if (!arguments.given.headers_only) arguments.sequence.clear();
    capture::AgentOptions options = arguments.parsed();
    options.duration.reset();
    options.keep = context.keep;
    options.requests = requests_.read.get();
    fcntl(requests_.write.get(), F_SETFL, O_NONBLOCK);
    context.ask = [this](const std::string& /*stream*/, const std::string& line) {
      // A request that finds no room goes unanswered.
      std::ignore = write(requests_.write.get(), (line + '\n').data(), line.size() + 1);
    };
    take_blocks_ = context.analysis.add_blocks(options.point.empty() ? capture::host_name() : options.point);
    options.output.sink = [this](Bytes blocks) { take_blocks_(blocks); };
    std::future<void> started = started_.get_future();
    agent_ = std::jthread([this, options](const std::stop_token& stop) { run(options, stop); });
    started.get();
  }

  void stop() override { agent_.request_stop(); }

  void finish() override {
    if (agent_.joinable()) agent_.join();
    if (!failure_.empty()) throw Error(failure_);
  }

 private:
  void run(capture::AgentOptions options, const std::stop_token& stop) {
    bool running = false;
    options.owner = {stop, [&] {
                       running = true;
                       started_.set_value();
                     }};
    try {
      failure_ = capture::run_agent(std::move(options)).failure;
    } catch (const std::exception& error) {
      failure_ = error.what();
      if (!running) started_.set_exception(std::current_exception());
    }
    take_blocks_({});
  }

  capture::Pipe requests_;
  std::function<void(Bytes)> take_blocks_;
  std::promise<void> started_;
  std::string failure_;
  std::jthread agent_;
};

}  // namespace

std::unique_ptr<WatchPart> this_host_part() { return std::make_unique<ThisHost>(); }

}  // namespace mcscope::cli
