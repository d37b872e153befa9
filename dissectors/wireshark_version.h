// SPDX-License-Identifier: GPL-2.0-or-later
// All that differs between Wireshark's releases. Only 4.0 has been built.
#pragma once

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
