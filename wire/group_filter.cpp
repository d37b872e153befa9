#include "wire/group_filter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::wire {

GroupFilter GroupFilter::parse(const std::vector<std::string>& arguments) {
  GroupFilter filter;
  for (const std::string& argument : arguments) {
    for (const std::string_view text : split(argument, ',')) {
      const auto address = Gid::parse(text);
      const auto mlid = parse_number(text);
      if (address && (address->is_multicast() || address == Gid::from_ipv4(0xffff'ffff))) {
        filter.addresses.push_back(*address);
      } else if (mlid && *mlid >= 0xc000 && *mlid < 0xffff) {
        filter.mlids.push_back(static_cast<uint16_t>(*mlid));
      } else {
        throw Error(
            "'" + printable(text) +
            "' is not a multicast group: give an MGID, a multicast IP address or an MLID (0xc000 to 0xfffe)");
      }
    }
  }
  return filter;
}

bool GroupFilter::names(const Gid& mgid, uint16_t mlid) const {
  // Most captures of an IPoIB interface show a datagram's IP group, but not its MGID.
  const auto same = [&](const Gid& named) {
    return stands_for(mgid, named) || (named.bytes[3] == 0x1b && stands_for(named, mgid));
  };
  return std::any_of(addresses.begin(), addresses.end(), same) ||
         std::find(mlids.begin(), mlids.end(), mlid) != mlids.end();
}

}  // namespace mcscope::wire
