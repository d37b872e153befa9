// SPDX-License-Identifier: GPL-2.0-or-later
#include "dissectors/mad_notes.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace mcscope::dissectors {
namespace {

namespace mad = wire::mad;

// Wireshark gives up on a tree of a million items.
constexpr size_t kMostRecords = 50'000;

std::string description_of(const analyzer::FabricState* fabric, const Gid& port) {
  if (fabric == nullptr) return {};
  std::string name = fabric->name_of(port);
  return name == port.text() ? std::string() : name;
}

void add_member(const MadView& view, const mad::McMember& record, Items& items) {
  items.heading(Field::member, 0, group_text(record.mgid))
      .address(Field::member_mgid, 1, record.mgid)
      .address(Field::member_port, 1, record.port_gid, description_of(view.fabric, record.port_gid))
      .number(Field::member_state, 1, record.join_state, mad::join_state_text(record.join_state))
      .number(Field::member_mlid, 1, record.mlid)
      .number(Field::member_pkey, 1, record.pkey)
      .number(Field::member_qkey, 1, record.qkey);
  if (const uint32_t mtu = mad::mtu_bytes(record.mtu)) items.number(Field::member_mtu, 1, mtu);
  if (const uint32_t rate = mad::rate_mbps(record.rate))
    items.number(Field::member_rate, 1, rate, mad::speed_text(rate));
  items.number(Field::member_sl, 1, record.sl);
}

void add_path(const MadView& view, const mad::PathRecord& record, Items& items) {
  items.heading(Field::path, 0)
      .address(Field::path_source, 1, record.source, description_of(view.fabric, record.source))
      .address(Field::path_destination, 1, record.destination,
               description_of(view.fabric, record.destination))
      .number(Field::path_dlid, 1, record.dlid)
      .number(Field::path_pkey, 1, record.pkey)
      .number(Field::path_sl, 1, record.sl);
}

template <class Record>
void add_records(const MadView& view, void (*add)(const MadView&, const Record&, Items&), Items& items) {
  const mad::Reassembly& table = *view.exchange->table;
  const auto records = mad::records_of<Record>(table.data(), view.exchange->record_stride);
  items.number(Field::records, 0, records.size(),
               table.maybe_cut()               ? "the table may be cut"
               : records.size() > kMostRecords ? "only the first " + grouped(kMostRecords) + " are shown"
                                               : "");
  for (size_t index = 0; index < std::min(records.size(), kMostRecords); ++index)
    add(view, records[index], items);
}

void add_table(const MadView& view, uint16_t attribute, Items& items) {
  const auto& exchange = *view.exchange;
  if (!exchange.table->complete() && !view.revisited) return;
  if (view.frame != exchange.last_segment) {
    items.link(Field::records_in, view.shown_as(exchange.last_segment));
  } else if (attribute == mad::McMember::kAttribute) {
    add_records(view, add_member, items);
  } else if (attribute == mad::PathRecord::kAttribute) {
    add_records(view, add_path, items);
  }
}

void add_sa(const MadView& view, const mad::Header& header, const mad::SaMessage& message, Items& items) {
  const auto& exchange = *view.exchange;
  if (message.segmented && message.rmpp_type > mad::SaMessage::kRmppData) return;
  if (header.is_response()) {
    items.link(Field::request_in, view.shown_as(exchange.request));
    if (exchange.request != 0 && exchange.request < view.frame) {
      items.number(Field::response_time, 0, static_cast<uint64_t>(view.time - exchange.asked));
    }
    items.text(Field::status, 0, mad::status_text(header.status));
  } else {
    items.link(Field::reply_in, view.shown_as(exchange.reply));
    if (exchange.request != view.frame) items.link(Field::retry_of, view.shown_as(exchange.request));
  }
  const bool members = header.attribute == mad::McMember::kAttribute;
  if (members) items.text(Field::components, 0, mad::components_text(message.component_mask));
  if (header.method == mad::method::kGetTableResponse) {
    if (exchange.table) add_table(view, header.attribute, items);
  } else if (const auto record = mad::McMember::parse(message.data);
             record && members && header.method != mad::method::kGetTable) {
    add_member(view, *record, items);
  }
}

void add_block(const mad::MftBlock& block, Items& items) {
  items.heading(Field::mft, 0,
                fmt::format("MLIDs {:#06x}-{:#06x}, ports {}-{}", block.first_mlid,
                            block.first_mlid + mad::MftBlock::kEntries - 1, block.first_port,
                            block.first_port + mad::MftBlock::kPorts - 1));
  for (size_t entry = 0; entry < block.masks.size(); ++entry) {
    std::vector<size_t> ports;
    std::string names;
    for (size_t bit = 0; bit < mad::MftBlock::kPorts; ++bit) {
      if ((block.masks[entry] >> bit & 1) == 0) continue;
      ports.push_back(block.first_port + bit);
      names += fmt::format("{} {}", names.empty() ? "ports" : ",", ports.back());
    }
    items.number(Field::mft_mlid, 1, block.first_mlid + entry, names)
        .number(Field::mft_mask, 2, block.masks[entry]);
    for (const size_t port : ports) items.number(Field::mft_port, 2, port);
  }
}

}  // namespace

void add_mad_notes(const MadView& view, Items& items) {
  const auto header = mad::Header::parse(view.mad);
  if (!header) return;
  if (const auto message = mad::SaMessage::parse(view.mad); message && view.exchange != nullptr) {
    add_sa(view, *header, *message, items);
  } else if (const auto smp = mad::Smp::parse(*header, view.mad)) {
    const bool has_data = header->method != mad::method::kGet && header->status == 0;
    if (has_data && header->attribute == mad::MftBlock::kAttribute)
      add_block(mad::MftBlock::parse(header->modifier, smp->data), items);
  }
}

}  // namespace mcscope::dissectors
