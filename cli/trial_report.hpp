// What `doctor --self-test --report` writes. It is meant to leave the site, so it takes only the fields that
// it names, and every message passes the scrubber.
#pragma once

#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "capture/doctor/scrubber.hpp"
#include "capture/doctor/trials.hpp"

namespace mcscope::cli {

class TrialReport {
 public:
  // Each trial that is added is also printed to `progress`, with its detail as it is.
  TrialReport(const capture::Checkup& checkup, FILE* progress);

  void add(const capture::Trials& trials);
  void add(const capture::PortReport& port, const capture::Trials& trials);

  size_t count(capture::Trial::Result result) const { return counts_.at(static_cast<size_t>(result)); }
  bool passed() const;
  std::string text() const;

 private:
  using Json = nlohmann::ordered_json;

  std::string scrubbed(const std::string& text) const;
  Json scrubbed(const std::vector<capture::Check>& checks) const;
  Json shown(const capture::Trials& trials);

  capture::Scrubber scrub_;
  FILE* progress_;
  Json json_;
  std::array<size_t, 4> counts_{};
};

}  // namespace mcscope::cli
