#include "analyzer/ledger/misdeliveries.hpp"

namespace mcscope::analyzer {
namespace {

// Each record starts with the row that changes, or with this.
constexpr uint32_t kMessageRecord = UINT32_MAX;

template <class Body>
void put_record(ChunkLog& log, uint32_t row, const Body& body) {
  uint8_t* room = log.extend(sizeof row + sizeof body);
  store(room, row);
  store(room + sizeof row, body);
}

}  // namespace

void MisdeliveryLog::change(uint32_t row, const Circumstances& circumstances) {
  put_record(log_, row, circumstances);
}

void MisdeliveryLog::add(const CountedMessage& message) { put_record(log_, kMessageRecord, message); }

bool MisdeliveryLog::Reader::next() {
  while (offset_ < log_->size()) {
    if (offset_ - piece_.start >= piece_.bytes.size()) log_->load(offset_, piece_);
    const uint8_t* record = piece_.bytes.data() + (offset_ - piece_.start);
    const auto row = load<uint32_t>(record);
    record += sizeof row;
    if (row == kMessageRecord) {
      std::memcpy(static_cast<void*>(&message_), record, sizeof message_);
      offset_ += sizeof row + sizeof message_;
      return true;
    }
    Circumstances& changed = rows_[row];
    std::memcpy(static_cast<void*>(&changed), record, sizeof changed);
    offset_ += sizeof row + sizeof changed;
    if (changed.outcome == Outcome::received) rows_.erase(row);
  }
  return false;
}

}  // namespace mcscope::analyzer
