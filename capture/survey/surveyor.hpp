// Finds out where this host's multicast is. It joins nothing and sends nothing.
#pragma once

#include "capture/survey/choice.hpp"
#include "capture/survey/traffic_watch.hpp"
#include "capture/taps/socket/netdevs.hpp"

namespace mcscope::capture {

class Surveyor {
 public:
  // `backend` is the one that will capture. Throws Error.
  Surveyor(wire::GroupFilter groups, std::string_view backend);

  // Listens until a wanted group arrives where it is joined, or for a second.
  void listen();
  // The port to capture on, with both its names. Throws Error unless everything points to one.
  PortChoice choose();
  // Takes in what has happened since. A choice that was made in silence needs this while the capture runs.
  void update();

  const Survey& survey() const { return survey_; }

 private:
  void read_netdevs();
  void read_joins();
  void read_traffic(Duration patience);

  Survey survey_;
  Netdevs netdevs_;
  std::optional<TrafficWatch> watch_;  // it needs a privilege that the mirror does not
};

}  // namespace mcscope::capture
