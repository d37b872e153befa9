#include "samples/verbs/session.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "samples/verbs/endpoint.hpp"

namespace mcscope::sample {
namespace {

using namespace std::chrono_literals;
using Endpoints = std::span<const std::unique_ptr<Endpoint>>;

constexpr auto kIdlePause = 5ms;
// How many idle pauses in a row end a receiver that was told to stop: packets may still be on their way.
constexpr int kQuietPauses = 20;
constexpr int kMostPauses = 400;  // since a feed may flow on

std::atomic<bool> stopping = false;
std::atomic<pid_t> child = 0;

void on_signal(int number) {
  stopping = true;
  if (child > 0) kill(child, number);
}

bool poll(Endpoints endpoints) {
  bool busy = false;
  for (const auto& endpoint : endpoints) busy |= endpoint->poll();
  return busy;
}

void poll_until(Endpoints endpoints, const auto& done) {
  while (!done()) {
    if (!poll(endpoints)) std::this_thread::sleep_for(kIdlePause);
  }
}

void drain(Endpoints endpoints) {
  for (int quiet = 0, pauses = 0; quiet < kQuietPauses && pauses < kMostPauses; ++quiet, ++pauses) {
    while (poll(endpoints)) quiet = 0;
    std::this_thread::sleep_for(kIdlePause);
  }
}

void send(Endpoints endpoints, const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  for (uint64_t sequence = 0; sequence < options.count && !stopping; ++sequence) {
    if (options.rate > 0)
      std::this_thread::sleep_until(start + std::chrono::duration<double>(double(sequence) / options.rate));
    for (const auto& endpoint : endpoints) endpoint->send(sequence);
    poll(endpoints);
  }
  poll_until(endpoints, [&] { return stopping || std::ranges::none_of(endpoints, &Endpoint::sending); });
  if (options.hold) {
    fmt::print(stderr, "sent\n");
    poll_until(endpoints, [] { return stopping.load(); });
  }
  if (options.listen) drain(endpoints);
}

void receive(Endpoints endpoints, const Options& options) {
  const auto has_all = [&](const auto& endpoint) { return endpoint->counts().received >= options.count; };
  poll_until(endpoints,
             [&] { return stopping || (options.count > 0 && std::ranges::all_of(endpoints, has_all)); });
  if (stopping) drain(endpoints);
}

std::string json_members(uint32_t qpn, const Counts& counts) {
  return fmt::format(
      R"("qpn": {}, "sent": {}, "received": {}, "errors": {}, "attached": {}, "attach_failed": {}, "attach_errno": {})",
      qpn, counts.sent, counts.received, counts.errors, counts.attached, counts.attach_failed,
      counts.attach_errno);
}

void print_counts(const Port& port, Endpoints endpoints) {
  Counts total;
  std::string each;
  for (const auto& endpoint : endpoints) {
    const Counts& counts = endpoint->counts();
    total.sent += counts.sent;
    total.received += counts.received;
    total.errors += counts.errors;
    total.attached += counts.attached;
    total.attach_failed += counts.attach_failed;
    if (counts.attach_failed > 0) total.attach_errno = counts.attach_errno;
    each += fmt::format("{}{{{}}}", each.empty() ? "" : ", ", json_members(endpoint->qpn(), counts));
  }
  fmt::print(R"({{"pid": {}, "gid": "{}", "gid_index": {}, {}, "qps": [{}]}})"
             "\n",
             getpid(), port.gid().text(), port.gid_index(), json_members(endpoints[0]->qpn(), total), each);
}

void work(const Options& options) {
  const Port port(options);
  std::vector<std::unique_ptr<Endpoint>> endpoints(options.qps);
  for (auto& endpoint : endpoints) endpoint = std::make_unique<Endpoint>(port, options);
  fmt::print(stderr, "ready: pid {}, QP {}\n", getpid(), endpoints[0]->qpn());

  const auto job = options.role == Role::sender ? send : receive;
  if (options.threads) {
    std::vector<std::future<void>> threads;
    threads.reserve(endpoints.size());
    for (const auto& endpoint : endpoints)
      threads.push_back(std::async(std::launch::async, job, Endpoints(&endpoint, 1), std::cref(options)));
    for (auto& thread : threads) thread.get();
  } else {
    job(endpoints, options);
  }
  print_counts(port, endpoints);
}

}  // namespace

int run(const Options& options) try {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
  if (options.fork) {
    child = fork();
    if (child < 0) throw os_error("fork");
    if (child > 0) {
      int status = 0;
      if (waitpid(child, &status, 0) < 0) throw os_error("waitpid");
      return WIFEXITED(status) ? WEXITSTATUS(status) : 2;
    }
  }
  work(options);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}: {}\n", program_invocation_short_name, error.what());
  return 2;
}

}  // namespace mcscope::sample
