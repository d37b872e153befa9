#include "cli/trial_report.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include "base/text.hpp"
#include "capture/os/files.hpp"

namespace mcscope::cli {
namespace {

std::vector<std::string> devices_of(const capture::Checkup& checkup) {
  std::vector<std::string> devices;
  for (const capture::PortReport& port : checkup.ports) devices.push_back(port.device);
  return devices;
}

std::string distribution() {
  const std::string release = capture::read_text("/etc/os-release").value_or("");
  for (const std::string_view line : split(release, '\n')) {
    const capture::Words parts = capture::words_of(line, "\"");
    if (parts.size() == 2 && parts[0] == "PRETTY_NAME=") return std::string(parts[1]);
  }
  return {};
}

}  // namespace

TrialReport::TrialReport(const capture::Checkup& checkup, FILE* progress)
    : scrub_(devices_of(checkup)), progress_(progress) {
  utsname system{};
  uname(&system);
  const std::string taint = capture::first_line("/sys/module/ib_core/taint");
  json_ = {{"schema", 1},
           {"passed", false},
           {"version", MCSCOPE_VERSION},
           {"system", scrubbed(distribution())},
           {"kernel", scrubbed(system.release)},
           {"machine", printable(system.machine)},
           {"out_of_tree_rdma", taint.find('O') != std::string::npos},
           {"checks", scrubbed(checkup.host)},
           {"trials", Json::array()},
           {"ports", Json::array()}};
}

void TrialReport::add(const capture::Trials& trials) { json_["trials"] = shown(trials); }

void TrialReport::add(const capture::PortReport& port, const capture::Trials& trials) {
  json_["ports"].push_back({{"driver", printable(port.driver)},
                            {"model", printable(port.model)},
                            {"firmware", printable(port.firmware)},
                            {"link_layer", port.ethernet ? "ethernet" : "infiniband"},
                            {"mtu", port.mtu},
                            {"max_mcast_grp", port.max_mcast_grp},
                            {"max_mcast_qp_attach", port.max_mcast_qp_attach},
                            {"checks", scrubbed(port.checks)},
                            {"trials", shown(trials)}});
}

bool TrialReport::passed() const {
  return count(capture::Trial::Result::failed) == 0 && count(capture::Trial::Result::passed) != 0;
}

std::string TrialReport::text() const {
  Json whole = json_;
  whole["passed"] = passed();
  return whole.dump(2) + "\n";
}

std::string TrialReport::scrubbed(const std::string& text) const { return printable(scrub_(text)); }

TrialReport::Json TrialReport::scrubbed(const std::vector<capture::Check>& checks) const {
  Json list = Json::array();
  for (const capture::Check& check : checks)
    list.push_back({{"name", check.name}, {"ok", check.ok}, {"detail", scrubbed(check.detail)}});
  return list;
}

TrialReport::Json TrialReport::shown(const capture::Trials& trials) {
  constexpr std::array kResults{"passed", "failed", "unavailable", "skipped"};
  Json list = Json::array();
  for (const capture::Trial& trial : trials) {
    const auto result = static_cast<size_t>(trial.result);
    ++counts_.at(result);
    fmt::print(progress_, "  {:<13}{:<18}{}\n", kResults.at(result), trial.name, printable(trial.detail));
    list.push_back(
        {{"name", trial.name}, {"result", kResults.at(result)}, {"detail", scrubbed(trial.detail)}});
  }
  return list;
}

}  // namespace mcscope::cli
