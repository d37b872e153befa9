// SPDX-License-Identifier: GPL-2.0-or-later
// All that differs between Wireshark's releases. Only 4.0 has been built.
#pragma once

#include <cfile.h>
#include <epan/packet.h>
#include <epan/stats_tree.h>
#include <ws_version.h>

#define MCSCOPE_WIRESHARK_SINCE(major, minor) \
  (WIRESHARK_VERSION_MAJOR * 100 + WIRESHARK_VERSION_MINOR >= (major)*100 + (minor))

#if MCSCOPE_WIRESHARK_SINCE(4, 4)
#define MCSCOPE_INTERFACE(pinfo, id) (pinfo)->epan, (id), (pinfo)->rec->section_number
#else
#define MCSCOPE_INTERFACE(pinfo, id) (pinfo)->epan, (id)
#endif

// The open file, for its interface statistics, or null. No call leads to it, but in 4.0 a session begins with
// its packet provider, and Wireshark loads a plugin only into the release that it was built for.
static inline wtap* open_file_of(const packet_info* pinfo) {
#if WIRESHARK_VERSION_MAJOR == 4 && WIRESHARK_VERSION_MINOR == 0
  const struct packet_provider_data* provider = *(struct packet_provider_data* const*)pinfo->epan;
  return provider != NULL ? provider->wth : NULL;
#else
  (void)pinfo;
  return NULL;
#endif
}
