// SPDX-License-Identifier: GPL-2.0-or-later
// Recovers from Wireshark's records what mcscope's own reader takes from a file.
#pragma once

#include <epan/packet.h>

#include "dissectors/session.h"

void mcscope_register_reading(int protocol);
// To be called for every record. False for one that holds no packet.
bool mcscope_read_record(tvbuff_t* tvb, const packet_info* pinfo, struct McscopeFrame* frame);
