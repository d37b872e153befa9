// SPDX-License-Identifier: GPL-2.0-or-later
// How the engine gets at the frames that Wireshark shows.
#pragma once

#include <memory>

#include "analyzer/core/analysis.hpp"
#include "dissectors/session.h"
#include "wire/capture_reader.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::dissectors {

class Reading {
 public:
  // Where the engine has a frame.
  struct Position {
    uint64_t number = 0;
    uint32_t interface = 0;
    const wire::InterfaceInfo* info = nullptr;  // valid until the next call
  };

  virtual ~Reading() = default;

  // Whether conclude() knows the frames that Wireshark has yet to read. It then needs nothing of Wireshark.
  virtual bool is_ahead() const = 0;
  // For each frame's first visit.
  virtual Position add(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) = 0;
  // What an interface's statistics say that it dropped in all. Returns whether that is news.
  virtual bool note_drops(uint32_t /*section*/, uint32_t /*interface*/, uint64_t /*dropped*/) {
    return false;
  }
  virtual std::shared_ptr<const analyzer::Analysis> conclude() = 0;
};

// The interfaces of one of our recordings share a description; another tool's interface is a recording.
inline const std::string& recording_of(const wire::InterfaceInfo& info) {
  return info.description.starts_with(wire::pcapng::kRecordingPrefix) ? info.description : info.name;
}

// As the preferences have them.
const analyzer::Options& preferred_options();

// The engine opens the file itself, as `mcscope analyze` does. Null unless it is a finished capture in a
// regular file of at most `largest` bytes.
std::unique_ptr<Reading> read_ahead(const char* path, uint64_t largest);
// The engine is given each frame as Wireshark reads it.
std::unique_ptr<Reading> read_along();

}  // namespace mcscope::dissectors
