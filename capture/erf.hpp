// Native InfiniBand is stored as ERF, which Wireshark decodes.
#pragma once

#include "capture/recorder.hpp"

namespace mcscope::capture {

constexpr uint32_t kErfHeaderSize = 16;

// The header before `held` bytes of a packet, from its LRH on.
void put_erf_header(uint8_t* at, Time time, uint32_t held, uint32_t wire_length);

// The ERF records that would have carried the MAD: one, or one for each RMPP segment. Its keys are blanked.
std::vector<Buffer> erf_records(const TappedMad& mad);

}  // namespace mcscope::capture
