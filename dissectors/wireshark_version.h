// SPDX-License-Identifier: GPL-2.0-or-later
// All that differs between Wireshark's releases. 4.0 and 4.4 have been built.
#pragma once

#include <cfile.h>
#include <epan/packet.h>
#include <stdbool.h>
#include <stddef.h>
#include <wiretap/wtap_opttypes.h>
#include <ws_version.h>

#define MCSCOPE_WIRESHARK (WIRESHARK_VERSION_MAJOR * 100 + WIRESHARK_VERSION_MINOR)

// Before 4.4, a frame numbers its interface within its section, and the name is looked up in the whole file.
#if MCSCOPE_WIRESHARK >= 404
#define MCSCOPE_INTERFACE(pinfo, id) (pinfo)->epan, (id), (pinfo)->rec->section_number
typedef bool WiretapBool;
#else
#define MCSCOPE_INTERFACE(pinfo, id) (pinfo)->epan, (id)
typedef gboolean WiretapBool;
#endif

// After 4.4, custom options are either text or binary.
#if MCSCOPE_WIRESHARK > 404
#define MCSCOPE_ADD_CUSTOM_OPTION wtap_block_add_custom_binary_option_from_data
#define MCSCOPE_CUSTOM_ENTERPRISE(value) (value)->custom_binaryval.pen
#define MCSCOPE_CUSTOM_BYTES(value) (value)->custom_binaryval.data
#else
#define MCSCOPE_ADD_CUSTOM_OPTION wtap_block_add_custom_option
#define MCSCOPE_CUSTOM_ENTERPRISE(value) (value)->custom_opt.pen
#define MCSCOPE_CUSTOM_BYTES(value) (value)->custom_opt.data.generic_data
#endif

// No call leads to the open file, but in 4.0 and 4.4 a session begins with its packet provider, and a
// plugin loads only into the release that it was built for. Each program that uses libwireshark defines the
// provider for itself, so only those known to use cfile.h's are trusted.
static inline const struct packet_provider_data* provider_of(const packet_info* pinfo) {
  static int trusted = -1;
  if (trusted < 0) {
    const char* const programs[] = {"wireshark", "tshark", "sharkd", NULL};
    trusted = (MCSCOPE_WIRESHARK == 400 || MCSCOPE_WIRESHARK == 404) && g_get_prgname() != NULL &&
              g_strv_contains(programs, g_get_prgname());
  }
  return trusted ? *(const struct packet_provider_data* const*)pinfo->epan : NULL;
}

// Each of these two may be null.
static inline wtap* open_file_of(const packet_info* pinfo) {
  const struct packet_provider_data* provider = provider_of(pinfo);
  return provider != NULL ? provider->wth : NULL;
}

// In those programs the provider is a member of the capture_file.
static inline const char* path_of_open_file(const packet_info* pinfo) {
  const char* provider = (const char*)provider_of(pinfo);
  return provider != NULL ? ((const capture_file*)(provider - offsetof(capture_file, provider)))->filename
                          : NULL;
}
