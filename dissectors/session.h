// SPDX-License-Identifier: GPL-2.0-or-later
// The border between the plugin's two halves. The C half calls Wireshark, which throws by longjmp; the C++
// half never does, and lets no exception out. Only plain data crosses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum McscopeKind {
  kMcscopeHeading,
  kMcscopeNumber,
  kMcscopeSigned,
  kMcscopeHex16,
  kMcscopeHex32,
  kMcscopeText,
  kMcscopeAddress,  // 16 bytes
  kMcscopeBytes,
  kMcscopeDuration,  // nanoseconds
  kMcscopeFrame,
  kMcscopeRequestFrame,
  kMcscopeReplyFrame,
};

struct McscopeField {
  const char* filter;
  const char* name;
  enum McscopeKind kind;
  const char* description;
};

enum { kMcscopeMaxDepth = 3, kMcscopeSummarySize = 8 };

// A line of the tree, below the last one of lesser depth.
struct McscopeItem {
  uint32_t field;
  uint32_t depth;
  uint64_t number;
  const char* data;  // text, or bytes
  size_t size;
  const char* remark;  // follows the value; may be empty
  int severity;        // of a finding: 1 info, 2 warning, 3 error; else 0
};

struct McscopeFrame {
  uint32_t number;
  uint64_t offset;  // of its record in the file, after decompression
  bool first_visit;
  bool after_skipped;  // Wireshark kept frames from us just before it
  uint32_t section;
  uint32_t interface;          // within the section
  bool is_card_port;           // `interface` is the port of an ERF record in a pcap file
  const char* interface_name;  // either may be null
  const char* interface_description;
  int link_type;  // pcap's
  int direction;  // pcapng's
  int64_t time;
  const uint8_t* bytes;
  uint32_t size;
  uint32_t wire_length;
  uint64_t dropped_before;
  const uint8_t* summary;  // the option that stands for a headers-only packet's payload, or null
};

// Valid until the next call.
struct McscopeNotes {
  const struct McscopeItem* items;
  size_t count;
  const char* info;  // for the Info column
  bool is_event;
  const char* group;  // for the statistics; empty unless it is multicast data
  const char* stream;
};

// They stay for the life of the process.
const struct McscopeField* mcscope_fields(size_t* count);
bool mcscope_is_event(const uint8_t* payload, size_t size);

// Before the first frame: the file's path if it is known, and the size up to which the engine may read it
// ahead. `sequence` has rules as --sequence takes them, with spaces between.
void mcscope_open_file(const char* path, uint64_t largest, const char* sequence);
// What the interface's statistics say that it dropped in all.
void mcscope_note_drops(uint32_t section, uint32_t interface, uint64_t dropped);
// Ends an analysis that depends on Wireshark's frames.
void mcscope_give_up(const char* reason);
void mcscope_close_file(void);
void mcscope_end_first_pass(void);
// Without `details`, the items are only the findings.
struct McscopeNotes mcscope_visit(const struct McscopeFrame* frame, bool details);

#ifdef __cplusplus
}
#endif
