// What the hooks of the preloaded library share. It runs inside other people's programs: a hook passes every
// call on unchanged, keeps errno, and never waits for the launcher.
#pragma once

#include "wire/frame.hpp"

// Marks a function that takes the place of a library's.
#define MCSCOPE_HOOK extern "C" __attribute__((visibility("default")))

// The function that a hook stands in for: in a later preloaded library, else in `library` (a soname).
#define MCSCOPE_NEXT(library, function)                                        \
  ([] {                                                                        \
    static void* const next = ::mcscope::tap::next_symbol(library, #function); \
    return reinterpret_cast<decltype(&(function))>(next);                      \
  }())

namespace mcscope::tap {

void* next_symbol(const char* library, const char* name);

// Whether the process runs under `mcscope run`.
bool recording();

// In host byte order. The launcher fills in nothing: what is not known stays 0.
struct MadAddress {
  wire::Direction direction = wire::Direction::unknown;
  uint8_t sl = 0;
  uint16_t pkey = 0xffff;
  uint16_t local_lid = 0;
  uint16_t remote_lid = 0;
  uint32_t local_qpn = 0;
  uint32_t remote_qpn = 0;
  uint32_t qkey = 0;
};

// Records one MAD, or a whole RMPP message of any length, at the present time. Any thread may call it.
void record_mad(const MadAddress& address, Bytes mad);

}  // namespace mcscope::tap
