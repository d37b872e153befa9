// SPDX-License-Identifier: GPL-2.0-or-later
#include "dissectors/records.h"

#include <epan/epan.h>
#include <epan/prefs.h>
#include <wiretap/wtap.h>
// This one uses the types of wtap.h without including it.
#include <wiretap/pcapng_module.h>

#include "dissectors/wireshark_version.h"

enum { kErfEthernet = 2, kErfInfiniband = 21 };
enum { kLinkEthernet = 1, kLinkInfiniband = 247, kLinkUnknown = 0xffff };
// The summary travels from the reader to the dissector as a custom option, under an enterprise number that
// is reserved.
enum { kSummaryOption = 0x8d43, kNoEnterprise = 0 };

// Of the sequential pass, which starts over when a preference or the profile changes.
static struct {
  uint32_t last_number;
  uint32_t sections;
  uint64_t last_interface;  // with its section; 0 for none
  bool skipped;
  bool statistics_due;
} pass;
// Wireshark keeps one list of interfaces for all sections, and files statistics under the first section's.
// Only the first reading of a file shows which section each came in, so this outlives a pass.
static GArray* declared_through;  // by section: how many interfaces the file had by its last record
static GHashTable* section_of;    // by statistics block, unless it is of the last section

static unsigned read_ahead_mib = 256;
static const char* sequence_rules = "";

static void end_pass(void) { pass.statistics_due = true; }

static void forget_pass(void) {
  memset(&pass, 0, sizeof pass);
  mcscope_close_file();
}

// pcap's number for it. Wireshark keeps an ERF record's header apart from its bytes.
static int link_type_of(const wtap_packet_header* header) {
  switch (header->pkt_encap) {
    case WTAP_ENCAP_NULL: return 0;
    case WTAP_ENCAP_ETHERNET: return kLinkEthernet;
    case WTAP_ENCAP_RAW_IP: return 101;
    case WTAP_ENCAP_SLL: return 113;
    case WTAP_ENCAP_RAW_IP4: return 228;
    case WTAP_ENCAP_RAW_IP6: return 229;
    case WTAP_ENCAP_IP_OVER_IB_PCAP: return 242;
    case WTAP_ENCAP_INFINIBAND: return kLinkInfiniband;
    case WTAP_ENCAP_SLL2: return 276;
    case WTAP_ENCAP_ERF: {
      const int type = header->pseudo_header.erf.phdr.type & 0x7f;
      return type == kErfInfiniband ? kLinkInfiniband : type == kErfEthernet ? kLinkEthernet : kLinkUnknown;
    }
    default: return kLinkUnknown;
  }
}

static WiretapBool keep_summary(wtap_block_t block, WiretapBool swapped _U_, unsigned size,
                                const uint8_t* value, int* error _U_, char** reason _U_) {
  if (size == kMcscopeSummarySize)
    MCSCOPE_ADD_CUSTOM_OPTION(block, OPT_CUSTOM_BIN_NO_COPY, kNoEnterprise, (const char*)value, size);
  return TRUE;
}

static WiretapBool find_summary(wtap_block_t block _U_, unsigned code, wtap_opttype_e type _U_,
                                wtap_optval_t* value, void* frame) {
  if (code == OPT_CUSTOM_BIN_NO_COPY && MCSCOPE_CUSTOM_ENTERPRISE(value) == kNoEnterprise &&
      MCSCOPE_CUSTOM_BYTES(value).custom_data_len == kMcscopeSummarySize) {
    ((struct McscopeFrame*)frame)->summary = (const uint8_t*)MCSCOPE_CUSTOM_BYTES(value).custom_data;
  }
  return TRUE;
}

static uint64_t count_in(wtap_block_t block, unsigned option) {
  guint64 count = 0;
  return wtap_block_get_uint64_option_value(block, option, &count) == WTAP_OPTTYPE_SUCCESS ? count : 0;
}

// The file keeps this array.
static const GArray* interfaces_of(wtap* file) {
  wtapng_iface_descriptions_t* holder = wtap_file_get_idb_info(file);
  const GArray* interfaces = holder->interface_data;
  g_free(holder);
  return interfaces;
}

// The latest first, since each repeats the counts of those before it.
static void for_each_statistics(wtap* file, void (*visit)(unsigned interface, wtap_block_t block)) {
  const GArray* interfaces = interfaces_of(file);
  for (unsigned id = 0; id < interfaces->len; ++id) {
    const wtapng_if_descr_mandatory_t* interface =
        wtap_block_get_mandatory_data(g_array_index(interfaces, wtap_block_t, id));
    const GArray* blocks = interface->interface_statistics;
    for (unsigned left = blocks != NULL ? blocks->len : 0; left > 0; --left)
      visit(id, g_array_index(blocks, wtap_block_t, left - 1));
  }
}

static unsigned section_with(wtap_block_t block) {
  void* section = NULL;
  return g_hash_table_lookup_extended(section_of, block, NULL, &section) ? GPOINTER_TO_UINT(section)
                                                                         : declared_through->len - 1;
}

static void keep_section(unsigned interface _U_, wtap_block_t block) {
  g_hash_table_insert(section_of, block, GUINT_TO_POINTER(section_with(block)));
}

static void hand_over(unsigned interface, wtap_block_t block) {
  mcscope_note_drops(section_with(block), interface,
                     count_in(block, OPT_ISB_IFDROP) + count_in(block, OPT_ISB_OSDROP));
}

static void follow_pass(const packet_info* pinfo, wtap* file) {
  if (pass.last_number == 0)
    mcscope_open_file(path_of_open_file(pinfo), (uint64_t)read_ahead_mib << 20, sequence_rules);
  // A frame that a read filter drops leaves its number to the next. One that the user ignores gets no visit.
  if (pinfo->num < pass.last_number) mcscope_give_up("Wireshark's pass was interrupted; reload the file");
  pass.skipped = pass.skipped || pinfo->num > pass.last_number + 1;
  pass.last_number = pinfo->num;
  pass.statistics_due = true;

  const unsigned section = pinfo->rec->section_number;
  if (MCSCOPE_WIRESHARK < 404 &&
      (section > pass.sections || (file != NULL && section > declared_through->len)))
    mcscope_give_up(
        "Wireshark mixes up the interfaces of this file's sections; rewrite it with mcscope merge");
  pass.sections = section + 1;
  if (file != NULL && wtap_file_get_num_shbs(file) == section + 1) {
    if (section == 0 && g_hash_table_size(section_of) > 0) g_hash_table_remove_all(section_of);
    if (section >= declared_through->len && section > 0) for_each_statistics(file, keep_section);
    g_array_set_size(declared_through, section + 1);
    g_array_index(declared_through, unsigned, section) = interfaces_of(file)->len;
  }
}

// Wireshark makes up an interface for each ERF port in a pcap. The engine goes by the port's own number.
static bool has_interface(const wtap_rec* record, wtap* file) {
  if ((record->presence_flags & WTAP_HAS_INTERFACE_ID) == 0) return false;
  if (file == NULL) return true;
  const int type = wtap_file_type_subtype(file);
  return type != wtap_pcap_file_type_subtype() && type != wtap_pcap_nsec_file_type_subtype();
}

static void name_interface(const packet_info* pinfo, struct McscopeFrame* frame) {
  unsigned id = frame->interface;
  if (MCSCOPE_WIRESHARK < 404 && frame->section > declared_through->len) return;
  if (frame->section > 0 && frame->section <= declared_through->len)
    id += g_array_index(declared_through, unsigned, frame->section - 1);
  const char* name = epan_get_interface_name(MCSCOPE_INTERFACE(pinfo, id));
  frame->interface_description = epan_get_interface_description(MCSCOPE_INTERFACE(pinfo, id));
  // These two stand in for a name that the file lacks.
  if (name != frame->interface_description && g_strcmp0(name, "unknown") != 0) frame->interface_name = name;
}

bool mcscope_read_record(tvbuff_t* tvb, const packet_info* pinfo, struct McscopeFrame* frame) {
  wtap* file = open_file_of(pinfo);
  const bool first_visit = !PINFO_FD_VISITED(pinfo);
  if (first_visit) {
    follow_pass(pinfo, file);
  } else if (pass.statistics_due && file != NULL) {
    pass.statistics_due = false;
    for_each_statistics(file, hand_over);
  }
  const wtap_rec* record = pinfo->rec;
  if (record->rec_type != REC_TYPE_PACKET) return false;

  const wtap_packet_header* header = &record->rec_header.packet_header;
  uint32_t flags = 0;
  if (wtap_block_get_uint32_option_value(record->block, OPT_PKT_FLAGS, &flags) != WTAP_OPTTYPE_SUCCESS)
    flags = 0;
  const unsigned size = tvb_captured_length(tvb);
  *frame = (struct McscopeFrame){
      .number = pinfo->num,
      .offset = (uint64_t)pinfo->fd->file_off,
      .first_visit = first_visit,
      .after_skipped = pass.skipped,
      .section = record->section_number,
      .link_type = link_type_of(header),
      .direction = (int)PACK_FLAGS_DIRECTION(flags),
      .time = (int64_t)((uint64_t)pinfo->abs_ts.secs * 1000000000U) + pinfo->abs_ts.nsecs,
      .bytes = size > 0 ? tvb_get_ptr(tvb, 0, (int)size) : NULL,
      .size = size,
      .wire_length = tvb_reported_length(tvb),
      .dropped_before = count_in(record->block, OPT_PKT_DROPCOUNT)};
  if (first_visit) pass.skipped = false;
  if (header->pkt_encap == WTAP_ENCAP_ERF) frame->dropped_before += header->pseudo_header.erf.phdr.lctr;
  if (record->block != NULL) wtap_block_foreach_option(record->block, find_summary, frame);
  if (has_interface(record, file)) {
    frame->interface = header->interface_id;
    const uint64_t interface = ((uint64_t)frame->section << 32 | frame->interface) + 1;
    if (first_visit && interface != pass.last_interface) name_interface(pinfo, frame);
    if (first_visit) pass.last_interface = interface;
  } else if (header->pkt_encap == WTAP_ENCAP_ERF) {
    frame->interface = header->pseudo_header.erf.phdr.flags & 3U;
    frame->is_card_port = true;
  }
  return true;
}

void mcscope_register_reading(int protocol) {
  module_t* preferences = prefs_register_protocol(protocol, NULL);
  prefs_register_string_preference(
      preferences, "sequence", "Sequence numbers",
      "Where feeds that are not recognised keep their numbers: [GROUP[:PORT]=]SPEC as for mcscope analyze "
      "--sequence, with spaces between several",
      &sequence_rules);
  prefs_register_uint_preference(
      preferences, "read_ahead", "Read files ahead up to (MiB)",
      "A file up to this size is analysed before its first frame is shown, so one pass has all findings", 10,
      &read_ahead_mib);
  declared_through = g_array_new(FALSE, TRUE, sizeof(unsigned));
  section_of = g_hash_table_new(NULL, NULL);
  register_pcapng_option_handler(BLOCK_TYPE_EPB, kSummaryOption, keep_summary, NULL, NULL);
  register_cleanup_routine(forget_pass);
  register_postseq_cleanup_routine(end_pass);
  register_postseq_cleanup_routine(mcscope_end_first_pass);
}
