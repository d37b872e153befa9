// Wireshark's extcap protocol, as a front to `mcscope capture`.
#include <fcntl.h>
#include <fmt/core.h>
#include <net/if.h>
#include <poll.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/muted_standard_error.hpp"
#include "capture/os/port.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {

Command capture_command();

namespace {

constexpr std::string_view kExtcapPrefix = "mcscope-";
constexpr const char* kNoCaptureFilter =
    "mcscope takes no capture filter; give groups in the interface's options, or use a display filter";

// An option of `mcscope capture` that Wireshark shows in the interface's dialog.
struct ExtcapSetting {
  std::string_view option;
  std::string_view label;
};

constexpr ExtcapSetting kExtcapSettings[] = {
    {"--backend", "Backend"},          {"--group", "Groups, with commas"},
    {"--snaplen", "Snap length"},      {"--headers-only", "Headers only"},
    {"--all", "All traffic"},          {"--promiscuous", "Promiscuous"},
    {"--no-taps", "No host evidence"}, {"--buffer-size", "Receive buffer"},
};

struct ExtcapPort {
  std::string name;  // DEVICE:PORT or a netdev, whose name cannot hold a colon
  std::string description;
  bool infiniband = false;
};

std::vector<ExtcapPort> extcap_ports() {
  std::vector<ExtcapPort> ports;
  for (const std::string& device : capture::names_in("/sys/class/infiniband")) {
    for (const std::string& number : capture::names_in("/sys/class/infiniband/" + device + "/ports")) {
      const auto port = static_cast<uint8_t>(parse_number(number).value_or(0));
      const std::string link = capture::first_line(capture::rdma_port_folder(device, port) / "link_layer");
      const std::string netdev = capture::complete_names({"", device, port}).netdev;
      ports.push_back({fmt::format("{}:{}", device, number),
                       fmt::format("RDMA port {}:{} ({})", device, number, netdev.empty() ? link : netdev),
                       link == "InfiniBand"});
    }
  }
  for (const std::string& netdev : capture::names_in("/sys/class/net")) {
    const uint64_t flags = capture::read_number("/sys/class/net/" + netdev + "/flags").value_or(0);
    if ((flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) ports.push_back({netdev, "multicast on " + netdev});
  }
  // The protocol has no way to quote.
  std::erase_if(ports, [](const ExtcapPort& port) {
    return port.description.find_first_of("{}") != std::string::npos ||
           printable(port.description) != port.description;
  });
  return ports;
}

struct ExtcapCall {
  Command agent = capture_command();
  bool lists_interfaces = false, lists_link_types = false, lists_settings = false, captures = false;
  std::string version, interface, fifo, filter;

  const Option& agent_option(std::string_view name) const {
    const auto found = std::ranges::find_if(
        agent.options, [&](const Option& option) { return option.names.ends_with(name); });
    if (found == agent.options.end()) throw Error(fmt::format("mcscope capture has no {}", name));
    return *found;
  }

  std::string& agent_text(std::string_view name) const {
    return *std::get<std::string*>(agent_option(name).target);
  }

  std::string port_name() const {
    if (!interface.starts_with(kExtcapPrefix))
      throw Error("--extcap-interface: name one of those that --extcap-interfaces lists");
    return interface.substr(kExtcapPrefix.size());
  }

  void print_link_type() const {
    const std::string name = port_name();
    const bool infiniband = std::ranges::any_of(
        extcap_ports(), [&](const ExtcapPort& port) { return port.name == name && port.infiniband; });
    std::puts(infiniband ? "dlt {number=197}{name=ERF}{display=InfiniBand}"
                         : "dlt {number=1}{name=EN10MB}{display=Ethernet}");
  }

  void print_settings() const {
    for (size_t number = 0; const ExtcapSetting& setting : kExtcapSettings) {
      const Option& option = agent_option(setting.option);
      const char* type = option.choices.empty() ? "string" : "selector";
      if (std::holds_alternative<bool*>(option.target)) type = "boolflag";
      if (std::holds_alternative<std::optional<uint64_t>*>(option.target)) type = "unsigned";
      fmt::print("arg {{number={}}}{{call={}}}{{display={}}}{{type={}}}{{tooltip={}}}\n", number,
                 setting.option, setting.label, type, option.help);
      for (const std::string& choice : option.choices) {
        fmt::print("value {{arg={0}}}{{value={1}}}{{display={1}}}{{default={2}}}\n", number, choice,
                   choice == option.choices.front());
      }
      ++number;
    }
  }

  int record() const {
    if (fifo.empty()) throw Error("--capture needs --fifo");
    // Opened before anything can fail, because the reader waits for a writer. It stays open until the error
    // has been printed, because Wireshark ends this process once the pipe closes.
    static const Descriptor pipe(open(fifo.c_str(), O_WRONLY | O_CLOEXEC));
    if (!pipe) throw os_error(fifo);
    if (!trim(filter).empty()) throw Error(kNoCaptureFilter);
    const std::string name = port_name();
    agent_text(name.find(':') == std::string::npos ? "--interface" : "--device") = name;
    for (const char letter : fifo) agent_text("--write").append(letter == '%' ? 2 : 1, letter);
    std::erase(*std::get<std::vector<std::string>*>(agent_option("--group").target), "");
    try {
      // Wireshark shows whatever arrives on standard error as a failure, so the agent's progress must not.
      const capture::MutedStandardError muted;
      return agent.run();
    } catch (const Error&) {
      // Closing the pipe is one way in which Wireshark stops a capture.
      pollfd state{.fd = pipe.get()};
      if (poll(&state, 1, 0) == 1 && (state.revents & POLLERR) != 0) return kDone;
      throw;
    }
  }

  int run() const {
    if (captures) return record();
    if (lists_interfaces) {
      std::puts("extcap {version=" MCSCOPE_VERSION "}{display=mcscope}");
      for (const ExtcapPort& port : extcap_ports())
        fmt::print("interface {{value={}{}}}{{display=mcscope: {}}}\n", kExtcapPrefix, port.name,
                   port.description);
    } else if (lists_link_types) {
      print_link_type();
    } else if (lists_settings) {
      print_settings();
    } else if (interface.empty()) {
      throw Error("Wireshark runs this command; it starts with --extcap-interfaces");
    } else if (!trim(filter).empty()) {
      std::puts(kNoCaptureFilter);  // Wireshark checks a filter as it is typed, and any output refuses it.
    }
    return kDone;
  }
};

}  // namespace

Command extcap_command() {
  const auto call = std::make_shared<ExtcapCall>();
  std::vector<Option> options = {
      {"--extcap-interfaces", &call->lists_interfaces, "", "List the ports"},
      {"--extcap-dlts", &call->lists_link_types, "", "Give the port's link type"},
      {"--extcap-config", &call->lists_settings, "", "List the port's options"},
      {"--capture", &call->captures, "", "Capture into the pipe"},
      {"--extcap-version", &call->version, "VERSION", "Wireshark's version"},
      {"--extcap-interface", &call->interface, "NAME", "The port"},
      {"--extcap-capture-filter", &call->filter, "FILTER", "Refused unless it is empty"},
      {"--fifo", &call->fifo, "FILE", "The pipe that Wireshark reads"}};
  for (const ExtcapSetting& setting : kExtcapSettings) options.push_back(call->agent_option(setting.option));
  return {.name = "extcap",
          .summary = "Offer this host's ports to Wireshark",
          .options = std::move(options),
          .run = [call] { return call->run(); },
          .hidden = true};
}

}  // namespace mcscope::cli
