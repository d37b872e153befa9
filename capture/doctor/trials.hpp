// Tries each source and tap of this host on traffic of its own.
#pragma once

#include <functional>

#include "capture/doctor/checkup.hpp"
#include "capture/doctor/test_feed.hpp"

namespace mcscope::capture {

struct Trial {
  enum class Result : uint8_t {
    passed,
    failed,       // it started, and then missed the traffic, disturbed it, crashed or hung
    unavailable,  // it said that it cannot work here, as it would in a capture
    skipped,
  };

  std::string name;  // scripts rely on it
  Result result = Result::failed;
  std::string detail;
};

using Trials = std::vector<Trial>;

// With UDP, in a network namespace that ends with each trial.
Trials try_host();
// On the port and with the group that the options name, which it joins and sends to.
Trials try_port(const PortReport& port, const SourceOptions& options);

// Opens the taps that suit the port, then the feed, and looks for the feed in what each tap records.
Trials try_taps(const PortNames& port, bool infiniband,
                const std::function<std::unique_ptr<TestFeed>()>& open_feed);

// Does the work in a child process, since drivers may crash or hang on first contact. That, or an exception,
// gives one failed trial of this name. The caller must have one thread.
Trials in_child(const std::string& name, const std::function<Trials()>& work);

}  // namespace mcscope::capture
