// SPDX-License-Identifier: GPL-2.0-or-later
// Hands each frame to the analyzer once Wireshark has dissected it, and shows what comes back.
#include <epan/expert.h>
#include <epan/stats_tree.h>
#include <epan/tap.h>
#include <ws_version.h>

#include "dissectors/records.h"

enum { kEventEthertype = 0x88b5 };

static int protocol = -1;
static int tap = -1;
static int* field_ids;
static const struct McscopeField* fields;
static int subtrees[kMcscopeMaxDepth + 1];
static expert_field experts[] = {EI_INIT, EI_INIT, EI_INIT};

struct Tapped {
  const char* group;
  const char* stream;
  const char* finding;
};

static proto_item* add_item(proto_tree* tree, tvbuff_t* tvb, const struct McscopeItem* item) {
  const int id = field_ids[item->field];
  switch (fields[item->field].kind) {
    case kMcscopeHeading: return proto_tree_add_item(tree, id, tvb, 0, 0, ENC_NA);
    case kMcscopeNumber: return proto_tree_add_uint64(tree, id, tvb, 0, 0, item->number);
    case kMcscopeSigned: return proto_tree_add_int64(tree, id, tvb, 0, 0, (int64_t)item->number);
    case kMcscopeText: return proto_tree_add_string(tree, id, tvb, 0, 0, item->data);
    case kMcscopeAddress: return proto_tree_add_ipv6(tree, id, tvb, 0, 0, (const ws_in6_addr*)item->data);
    case kMcscopeBytes:
      return proto_tree_add_bytes_with_length(tree, id, tvb, 0, 0, (const uint8_t*)item->data,
                                              (int)item->size);
    case kMcscopeDuration: {
      const nstime_t time = {(int64_t)item->number / 1000000000, (int)((int64_t)item->number % 1000000000)};
      return proto_tree_add_time(tree, id, tvb, 0, 0, &time);
    }
    default: return proto_tree_add_uint(tree, id, tvb, 0, 0, (uint32_t)item->number);
  }
}

static void show(const struct McscopeNotes* notes, tvbuff_t* tvb, packet_info* pinfo, proto_tree* tree) {
  proto_item* parents[kMcscopeMaxDepth + 2] = {proto_tree_add_item(tree, protocol, tvb, 0, 0, ENC_NA)};
  for (size_t index = 0; index < notes->count; ++index) {
    const struct McscopeItem* item = &notes->items[index];
    proto_item* added =
        add_item(proto_item_add_subtree(parents[item->depth], subtrees[item->depth]), tvb, item);
    parents[item->depth + 1] = added;
    if (!notes->is_event || item->severity != 0) proto_item_set_generated(added);
    if (item->severity != 0) {
      expert_add_info_format(pinfo, added, &experts[item->severity - 1], "%s: %s", item->data, item->remark);
    } else if (item->remark[0] != '\0') {
      proto_item_append_text(added, fields[item->field].kind == kMcscopeHeading ? ": %s" : " (%s)",
                             item->remark);
    }
  }
}

static void queue_tapped(packet_info* pinfo, const char* group, const char* stream, const char* finding) {
  struct Tapped* tapped = wmem_new(pinfo->pool, struct Tapped);
  tapped->group = wmem_strdup(pinfo->pool, group);
  tapped->stream = wmem_strdup(pinfo->pool, stream);
  tapped->finding = finding != NULL ? wmem_strdup(pinfo->pool, finding) : NULL;
  tap_queue_packet(tap, pinfo, tapped);
}

static int dissect_frame(tvbuff_t* tvb, packet_info* pinfo, proto_tree* tree, void* data _U_) {
  struct McscopeFrame frame;
  if (!mcscope_read_record(tvb, pinfo, &frame)) return 0;
  const bool tapping = have_tap_listener(tap);
  const struct McscopeNotes notes =
      mcscope_visit(&frame, tapping || proto_field_is_referenced(tree, protocol));
  if (notes.count > 0) show(&notes, tvb, pinfo, tree);
  if (notes.is_event) col_clear(pinfo->cinfo, COL_INFO);
  if (notes.info[0] != '\0') col_append_sep_str(pinfo->cinfo, COL_INFO, " ", notes.info);
  if (!tapping) return 0;
  if (notes.group[0] != '\0') queue_tapped(pinfo, notes.group, notes.stream, NULL);
  for (size_t index = 0; index < notes.count; ++index) {
    if (notes.items[index].severity != 0)
      queue_tapped(pinfo, notes.group, notes.stream, notes.items[index].data);
  }
  return 0;
}

// The record itself is shown with the rest; this only keeps it from being taken for plain data.
static int claim_event(tvbuff_t* tvb, packet_info* pinfo, proto_tree* tree _U_, void* data _U_) {
  const int size = (int)tvb_captured_length(tvb);
  if (size == 0 || !mcscope_is_event(tvb_get_ptr(tvb, 0, size), (size_t)size)) return 0;
  col_set_str(pinfo->cinfo, COL_PROTOCOL, "mcscope");
  return size;
}

static const char kDataNode[] = "Multicast packets by group and stream";
static const char kFindingsNode[] = "Frames by finding";
static int data_node;
static int findings_node;

static void begin_statistics(stats_tree* statistics) {
  data_node = stats_tree_create_node(statistics, kDataNode, 0, STAT_DT_INT, TRUE);
  findings_node = stats_tree_create_node(statistics, kFindingsNode, 0, STAT_DT_INT, TRUE);
}

static tap_packet_status count_frame(stats_tree* statistics, packet_info* pinfo _U_,
                                     epan_dissect_t* dissection _U_, const void* data,
                                     tap_flags_t flags _U_) {
  const struct Tapped* tapped = data;
  if (tapped->finding != NULL) {
    tick_stat_node(statistics, kFindingsNode, 0, TRUE);
    tick_stat_node(statistics, tapped->finding, findings_node, FALSE);
  } else {
    tick_stat_node(statistics, kDataNode, 0, TRUE);
    tick_stat_node(statistics, tapped->stream, tick_stat_node(statistics, tapped->group, data_node, TRUE),
                   FALSE);
  }
  return TAP_PACKET_REDRAW;
}

static void describe_kind(enum McscopeKind kind, header_field_info* info) {
  static const struct {
    enum ftenum type;
    int display;
    enum ft_framenum_type link;
  } kTypes[] = {[kMcscopeHeading] = {FT_NONE, BASE_NONE},
                [kMcscopeNumber] = {FT_UINT64, BASE_DEC},
                [kMcscopeSigned] = {FT_INT64, BASE_DEC},
                [kMcscopeHex16] = {FT_UINT16, BASE_HEX},
                [kMcscopeHex32] = {FT_UINT32, BASE_HEX},
                [kMcscopeText] = {FT_STRING, BASE_NONE},
                [kMcscopeAddress] = {FT_IPv6, BASE_NONE},
                [kMcscopeBytes] = {FT_BYTES, BASE_NONE},
                [kMcscopeDuration] = {FT_RELATIVE_TIME, BASE_NONE},
                [kMcscopeFrame] = {FT_FRAMENUM, BASE_NONE},
                [kMcscopeRequestFrame] = {FT_FRAMENUM, BASE_NONE, FT_FRAMENUM_REQUEST},
                [kMcscopeReplyFrame] = {FT_FRAMENUM, BASE_NONE, FT_FRAMENUM_RESPONSE}};
  info->type = kTypes[kind].type;
  info->display = kTypes[kind].display;
  info->strings = FRAMENUM_TYPE(kTypes[kind].link);
}

static void register_protocol(void) {
  protocol = proto_register_protocol("mcscope multicast analysis", "mcscope", "mcscope");
  size_t count = 0;
  fields = mcscope_fields(&count);
  field_ids = wmem_alloc_array(wmem_epan_scope(), int, count);
  hf_register_info* registrations = wmem_alloc0_array(wmem_epan_scope(), hf_register_info, count);
  for (size_t index = 0; index < count; ++index) {
    field_ids[index] = -1;
    const struct McscopeField* field = &fields[index];
    registrations[index] = (hf_register_info){
        &field_ids[index],
        {field->name, field->filter, FT_NONE, BASE_NONE, NULL, 0, field->description, HFILL}};
    describe_kind(field->kind, &registrations[index].hfinfo);
  }
  proto_register_field_array(protocol, registrations, (int)count);

  int* subtree_ids[G_N_ELEMENTS(subtrees)];
  for (size_t index = 0; index < G_N_ELEMENTS(subtrees); ++index)
    *(subtree_ids[index] = &subtrees[index]) = -1;
  proto_register_subtree_array(subtree_ids, G_N_ELEMENTS(subtrees));

  static ei_register_info expert_registrations[] = {
      {&experts[0],
       {"mcscope.expert.info", PI_SEQUENCE, PI_NOTE, "A finding that may well be intended", EXPFILL}},
      {&experts[1],
       {"mcscope.expert.warning", PI_SEQUENCE, PI_WARN, "Packets or joins are at risk", EXPFILL}},
      {&experts[2], {"mcscope.expert.error", PI_SEQUENCE, PI_ERROR, "Packets or joins failed", EXPFILL}}};
  expert_register_field_array(expert_register_protocol(protocol), expert_registrations,
                              G_N_ELEMENTS(expert_registrations));

  register_postdissector(register_dissector("mcscope", dissect_frame, protocol));
  mcscope_register_reading(protocol);
  tap = register_tap("mcscope");
}

static void register_handoff(void) {
  dissector_add_uint("ethertype", kEventEthertype, create_dissector_handle(claim_event, protocol));
}

static void register_statistics(void) {
  stats_tree_register_plugin("mcscope", "mcscope", "mcscope groups and streams", 0, count_frame,
                             begin_statistics, NULL);
}

#define EXPORTED __attribute__((visibility("default")))
EXPORTED const char plugin_version[] = MCSCOPE_VERSION;
EXPORTED const int plugin_want_major = WIRESHARK_VERSION_MAJOR;
EXPORTED const int plugin_want_minor = WIRESHARK_VERSION_MINOR;

EXPORTED void plugin_register(void) {
  static const proto_plugin dissection = {register_protocol, register_handoff};
  static const tap_plugin statistics = {register_statistics};
  proto_register_plugin(&dissection);
  tap_register_plugin(&statistics);
}
