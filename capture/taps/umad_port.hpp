// Turns what passes through libibumad into evidence. Header-only, because the preloaded tap shares it with
// the snapshot and links no library.
#pragma once

#include <endian.h>
#include <infiniband/umad.h>

#include "capture/agent/recorder.hpp"
#include "wire/events/fabric.hpp"

namespace mcscope::capture {

// What a MAD's buffer does not say about the local end.
struct UmadPort {
  static constexpr size_t kCommonHeader = 24;

  std::string name;  // DEVICE:PORT
  uint16_t lid = 0;
  std::vector<uint16_t> pkeys;

  static UmadPort from(const umad_port_t& port) {
    return {.name = std::string(port.ca_name) + ":" + std::to_string(port.portnum),
            .lid = static_cast<uint16_t>(port.base_lid),
            .pkeys = {port.pkeys, port.pkeys + port.pkeys_size}};
  }

  // `mad` holds at least the common header. The result has no time yet.
  TappedMad tapped(const ib_mad_addr_t& peer, Bytes mad, wire::Direction direction) const {
    const bool subnet_management = (mad[1] & 0x7f) == 1;
    const uint16_t peer_lid = be16toh(peer.lid);
    TappedMad result{.direction = direction,
                     .mad = mad,
                     .slid = peer_lid == 0xffff ? peer_lid : lid,  // a directed route has no LIDs
                     .dlid = peer_lid,
                     .source_qpn = subnet_management ? 0U : 1U,
                     .destination_qpn = be32toh(peer.qpn),
                     .sl = peer.sl,
                     .port = name};
    if (!subnet_management && peer.pkey_index < pkeys.size()) result.pkey = pkeys[peer.pkey_index];
    if (direction == wire::Direction::in) {
      std::swap(result.slid, result.dlid);
      std::swap(result.source_qpn, result.destination_qpn);
    }
    return result;
  }

  // For a buffer that umad_recv() returned with a status: that is no arrival, but our own MAD handed back.
  std::optional<wire::MadTimeout> timeout(const ib_user_mad_t& returned, Bytes mad) const {
    if (returned.status != ETIMEDOUT || (mad[3] & 0x80) != 0) return std::nullopt;
    return wire::MadTimeout{.management_class = mad[1],
                            .method = mad[3],
                            .attribute = be16(&mad[16]),
                            .transaction = be32(&mad[12]),
                            .slid = lid,
                            .dlid = be16toh(returned.addr.lid)};
  }
};

}  // namespace mcscope::capture
