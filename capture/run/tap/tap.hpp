// What the hooks of the preloaded library share. It runs inside other people's programs: a hook passes every
// call on unchanged, keeps errno, and never waits for the launcher.
#pragma once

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

}  // namespace mcscope::tap
