// --hosts: the streams come from agents on other hosts.
#include <mutex>

#include "base/text.hpp"
#include "capture/collect/watched_hosts.hpp"
#include "cli/host_arguments.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

// The words that would give an option its present value.
struct OptionWords {
  using Words = std::vector<std::string>;

  Words operator()(const bool* flag) const { return *flag ? Words{name} : Words(); }
  Words operator()(const std::string* text) const {
    return text->empty() ? Words() : Words{name + "=" + *text};
  }
  Words operator()(const Words* texts) const {
    Words words;
    for (const std::string& text : *texts) words.push_back(name + "=" + text);
    return words;
  }
  template <class Number>
  Words operator()(const std::optional<Number>* number) const {
    return *number ? Words{fmt::format("{}={}", name, **number)} : Words();
  }

  std::string name;
};

std::string long_name(const Option& option) { return option.names.substr(option.names.rfind("--")); }

std::vector<std::string> words_of(const Option& option) {
  return std::visit(OptionWords{long_name(option)}, option.target);
}

// Those of `capture` that the user gave.
std::vector<std::string> agent_words(CaptureArguments given) {
  if (!given.given.point.empty()) throw Error("--name has no use with --hosts, whose names the points take");
  if (given.given.count)
    throw Error("--count has no use with --hosts, since an agent that ends is started again");
  wire::GroupFilter::parse(given.groups);  // one refusal here is better than one from each host
  given.duration.reset();
  std::vector<std::string> words;
  for (const Option& option : given.options()) {
    for (std::string& word : words_of(option)) words.push_back(std::move(word));
  }
  return words;
}

std::string only_port(std::string_view option, const std::vector<std::string>& values) {
  if (values.size() > 1) throw Error(fmt::format("{}: without --hosts, a watch takes one port", option));
  return values.empty() ? "" : values[0];
}

class HostsPart : public WatchPart {
 public:
  std::vector<Option> options() override {
    std::vector<Option> options = remote_options();
    options.insert(options.begin(), given_.hosts_option(false));
    for (Option& option : given_.port_options()) {
      option.help =
          option.names.starts_with("-i") ? "The port, by its network device" : "The port, by its RDMA device";
      options.push_back(std::move(option));
    }
    return options;
  }

  void start(WatchContext& context) override {
    if (given_.hosts.empty()) {
      for (const Option& option : remote_options()) {
        if (!words_of(option).empty()) throw Error(long_name(option) + " needs --hosts");
      }
      context.capture.given.source.netdev = only_port("-i", given_.netdevs);
      context.capture.device = only_port("-d", given_.devices);
      return;
    }
    context_ = &context;
    capture::CollectPlan plan = given_.parsed();
    plan.capture_arguments = agent_words(context.capture);
    plan.capture_arguments.emplace_back("--digest");
    if (every_message_) plan.capture_arguments.emplace_back("--every-message");
    plan.capture_arguments.insert(plan.capture_arguments.end(), context.agent_arguments.begin(),
                                  context.agent_arguments.end());
    hosts_.emplace(std::move(plan),
                   capture::LinkListener{.stream =
                                             [&context](const capture::Host& host, Descriptor stream) {
                                               context.analysis.add(host.name, std::move(stream));
                                             },
                                         .message =
                                             [this](const std::string& line) {
                                               const std::lock_guard lock(mutex_);
                                               messages_ += line + "\n";
                                             }});
    context.remote = true;
    context.ask = [this](const std::string& host, const std::string& line) { hosts_->ask(host, line); };
    context.hosts = hosts_->size();
    context.hosts_connected = 0;
    context.tell(fmt::format("Watching {} through ssh\n", counted(context.hosts, "host")));
  }

  void take(const analyzer::LiveUpdate& /*update*/) override {
    if (!hosts_) return;
    context_->hosts_connected = hosts_->connected();
    std::unique_lock lock(mutex_);
    const std::string messages = std::exchange(messages_, {});
    lock.unlock();
    if (!messages.empty()) context_->tell(messages);
  }

  void stop() override {
    if (hosts_) hosts_->stop();
  }

 private:
  std::vector<Option> remote_options() {
    std::vector<Option> options = given_.login_options();
    options.push_back({"--every-message", &every_message_, "", "As for the hosts' capture --digest"});
    return options;
  }

  HostArguments given_;
  bool every_message_ = false;
  WatchContext* context_ = nullptr;
  std::mutex mutex_;
  std::string messages_;
  std::optional<capture::WatchedHosts> hosts_;  // last, since its thread uses the rest
};

}  // namespace

std::unique_ptr<WatchPart> hosts_part() { return std::make_unique<HostsPart>(); }

}  // namespace mcscope::cli
