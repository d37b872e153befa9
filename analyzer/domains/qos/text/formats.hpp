// Pasted tool output and configuration files about priorities. Each reader takes what it knows from the text,
// which may hold a shell's prompts and other tools' output too.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

// "PATH:LINE: what is wrong", for lines that belong to a format but cannot be read.
using Complaints = std::vector<std::string>;

struct PastedQos {
  PortQos port_qos;
  std::shared_ptr<const Origin> origin;
};

// mlnx_qos: each of its outputs.
std::vector<PastedQos> read_mlnx_qos(const TextInput& text, Complaints& complaints);
// show_gids: a table for each port.
std::vector<GidTable> read_show_gids(const TextInput& text, Complaints& complaints);
// OpenSM's partitions.conf.
std::vector<PartitionLine> read_partitions(const TextInput& text, Complaints& complaints);
// OpenSM's QoS policy, in the order in which it tries the rules.
std::vector<PolicyRule> read_qos_policy(const TextInput& text, Complaints& complaints);

// The ID in a name such as eth0.100 or vlan100.
std::optional<uint16_t> vlan_in_name(std::string_view netdev);

// What the readers share.
// In lower case, trimmed, and without its # comment.
std::string plain_line(std::string_view line);
// As C's strtoul reads it, which OpenSM uses: a leading 0 means octal.
std::optional<uint64_t> c_number(std::string_view text);
void complain(Complaints& complaints, const TextInput& text, size_t index, std::string_view problem);

}  // namespace mcscope::analyzer
