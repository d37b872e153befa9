#include "analyzer/domains/subnet/state/exchanges.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;
using Sighting = Transaction::Sighting;

namespace {

// Copies that are closer together than this were not sent after a time-out.
constexpr Duration kShortestTimeout = 20 * kMillisecond;
// No requester waits or retries for longer.
constexpr Duration kLongestWait = 60 * kSecond;
constexpr size_t kMaxOpenQueries = 1 << 16;
constexpr size_t kMaxSameId = 64;

template <class Sightings, class Test>
auto* sighting_where(Sightings& sightings, const Test& test) {
  const auto found = std::ranges::find_if(sightings, test);
  return found == sightings.end() ? nullptr : &*found;
}

bool at_requester(const wire::Packet& packet, const mad::Header& header) {
  return packet.direction == (header.is_response() ? wire::Direction::in : wire::Direction::out);
}

void count(uint16_t& counter) {
  if (counter < UINT16_MAX) ++counter;
}

// Two copies within microseconds are the capture's doing.
bool retried(const Sighting& seen) {
  return seen.requests > 1 && seen.last_request - seen.first_request >= kMillisecond;
}

// Retries come at a steady pace, so a requester that let its turn pass had given up.
bool answered_too_late(const Sighting& seen) {
  if (seen.requests < 3 || seen.replies == 0) return false;
  const Duration pace = (seen.last_request - seen.first_request) / (seen.requests - 1);
  return pace >= kShortestTimeout && seen.first_reply - seen.last_request > pace + pace / 4;
}

}  // namespace

void Exchanges::observe(const Observation& seen, const mad::Header& header) {
  const auto sa = mad::SaMessage::parse(seen.packet.payload);
  if (!sa || (sa->segmented && sa->rmpp_type > mad::SaMessage::kRmppData)) return;
  const Message message{seen, header, *sa};
  if (header.method == mad::method::kReport && header.attribute == mad::Notice::kAttribute) notice(message);
  if (header.attribute != mad::McMember::kAttribute && header.attribute != mad::PathRecord::kAttribute)
    return;
  // A tap may not know its own LID, but it knows the other side's.
  const uint16_t requester = at_requester(seen.packet, header) ? 0
                             : header.is_response()            ? seen.packet.dlid
                                                               : seen.packet.slid;
  const QueryKey key{seen.point, programs_.contains(seen.recording) ? seen.recording : UINT32_MAX, requester,
                     header.low_transaction()};
  const bool members = header.attribute == mad::McMember::kAttribute;
  switch (header.method) {
    case mad::method::kSet:
    case mad::method::kDelete:
      if (!queries_.empty()) queries_.erase(key);
      [[fallthrough]];
    case mad::method::kDeleteResponse:
      if (members) membership(message);
      break;
    case mad::method::kGetResponse:
      if (members && !queries_.contains(key)) return membership(message);
      [[fallthrough]];
    case mad::method::kGet:
    case mad::method::kGetTable:
    case mad::method::kGetTableResponse: query(message, key); break;
    default: break;
  }
}

void Exchanges::note_requester(const Message& message, const Gid& gid) {
  const wire::Packet& packet = message.seen.packet;
  const PointId id = message.seen.point;
  ManagementPoint& point = fabric_.points[id];
  topology_.name_lid(packet.slid, gid);
  if (!message.seen.tapped) sa_lid_ = packet.dlid;
  const bool from_another_port = packet.direction == wire::Direction::unknown &&
                                 requester_lid_.try_emplace(id, packet.slid).first->second != packet.slid;
  point.at_sm = point.at_sm || from_another_port || packet.direction == wire::Direction::in;
  if (point.at_sm) return point.requester.reset();
  if (point.requester && point.requester->guid() != gid.guid()) with_many_requesters_.insert(id);
  point.requester = with_many_requesters_.contains(id) ? std::nullopt : std::optional(gid);
}

bool Exchanges::from_same_place(const Sighting& sighting, const Observation& seen) const {
  return sighting.point == seen.point &&
         (programs_.contains(seen.recording) ? sighting.recording == seen.recording : !sighting.by_program);
}

// Whether a MAD may belong to a transaction that other recordings hold. Those of one point share a clock,
// and only one program can have sent it.
bool Exchanges::may_be_copy(const Transaction& known, const Message& message) const {
  const Observation& seen = message.seen;
  const bool asking = at_requester(seen.packet, message.header);
  const Duration most = asking && !message.header.is_response() ? kSecond : kLongestWait;
  return std::ranges::none_of(known.sightings, [&](const Sighting& other) {
    return other.point == seen.point &&
           (seen.time - other.last_request > most ||
            (asking && other.by_program && other.sent_here && programs_.contains(seen.recording)));
  });
}

// Programs on one port may use the same lower IDs, so the ID alone does not make a MAD a copy.
std::optional<TransactionId> Exchanges::find(const Message& message, const mad::McMember& record,
                                             bool leave) const {
  const auto latest = latest_.find({record.port_gid.guid(), message.header.low_transaction()});
  if (latest == latest_.end()) return std::nullopt;
  const Observation& seen = message.seen;
  const uint32_t agent = message.header.agent();
  const auto is_here = [&](const Sighting& one) { return from_same_place(one, seen); };
  std::optional<TransactionId> unseen_here;
  bool undone = false;
  TransactionId id = latest->second;
  for (size_t tried = 0; tried < kMaxSameId; ++tried, id = earlier_[id]) {
    const Transaction& known = fabric_.transactions[id];
    const bool same_group = known.request.mgid == record.mgid || known.request.mgid.empty();
    const bool same_agent = agent == 0 || known.agent == 0 || agent == known.agent;
    const Sighting* here = sighting_where(known.sightings, is_here);
    if (same_group && known.join.leave != leave) {
      undone = undone || here != nullptr;
    } else if (same_group && same_agent && here == nullptr) {
      const auto distance = [&](TransactionId other) {
        return std::abs(fabric_.transactions[other].join.time - seen.time);
      };
      if (may_be_copy(known, message) && (!unseen_here || distance(id) < distance(*unseen_here)))
        unseen_here = id;
    } else if (same_group && same_agent) {
      if (message.header.is_response()) return id;
      const bool other_recording =
          here->recording != seen.recording && seen.tapped && seen.time - here->last_request > kSecond;
      const bool over = undone || other_recording || seen.time - here->last_request > kLongestWait ||
                        (seen.tapped && seen.packet.direction == wire::Direction::out && here->reply_came);
      return over ? unseen_here : id;
    }
    if (earlier_[id] == id) break;
  }
  return unseen_here;
}

void Exchanges::membership(const Message& message) {
  const auto record = mad::McMember::parse(message.sa.data);
  if (!record) return;
  const auto& [seen, header, sa] = message;
  const bool leave = (header.method & 0x7f) == mad::method::kDelete;
  if (!header.is_response()) note_requester(message, record->port_gid);

  auto id = find(message, *record, leave);
  if (!id) {
    // A reply without its request may answer a Get as well as a Set; only a join names all of these.
    const bool names_a_join = (sa.component_mask & mad::component::kToJoin) == mad::component::kToJoin;
    if (header.is_response() && (!names_a_join || header.status == mad::status::kNoRecords)) {
      if (header.status == 0 && !leave) member_table_.listed(*record, seen.time, {seen.time, seen.at});
      return;
    }
    id = static_cast<TransactionId>(fabric_.transactions.size());
    auto& latest =
        latest_.try_emplace({record->port_gid.guid(), header.low_transaction()}, *id).first->second;
    earlier_.push_back(std::exchange(latest, *id));
    Transaction& made = fabric_.transactions.emplace_back();
    made.join = {.time = seen.time, .leave = leave, .gid = record->port_gid, .mgid = record->mgid};
    made.request = *record;
    // The reply to a leave shows what remains, not what left.
    if (leave && header.is_response() && header.status == 0) made.request.join_state = 0;
    made.component_mask = sa.component_mask;
    made.id = header.low_transaction();
    made.group = member_table_.id_of(record->mgid);
    fabric_.transactions_of[made.group].push_back(*id);
  }

  Transaction& transaction = fabric_.transactions[*id];
  if (transaction.agent == 0) transaction.agent = header.agent();
  Sighting* here = sighting_where(transaction.sightings,
                                  [&](const Sighting& one) { return from_same_place(one, message.seen); });
  if (here == nullptr) {
    here = &transaction.sightings.emplace_back(Sighting{.point = seen.point,
                                                        .recording = seen.recording,
                                                        .by_program = programs_.contains(seen.recording),
                                                        .first_request = seen.time,
                                                        .last_request = seen.time});
  }
  if (!header.is_response()) {
    // The SM's own host shows its request twice: as it leaves, and as it arrives.
    if (here->sent_here && seen.packet.direction == wire::Direction::in) return;
    here->sent_here = seen.packet.direction == wire::Direction::out;
    if (transaction.join.request.frame == 0) {
      transaction.join.request = seen.at;
      transaction.request = *record;
    }
    if (here->requests == 0) here->request = seen.at;
    // The reply of an SM that is slow may cross the retry, and the SM is then slow to read that too.
    const Duration crossing = std::max(kShortestTimeout, (here->first_reply - here->first_request) / 2);
    if (here->replies > 0 && seen.time - here->first_reply >= crossing) here->retried_after_reply = true;
    here->last_request = seen.time;
    count(here->requests);
  } else if (header.status != mad::status::kBusy) {  // the kernel retries those by itself
    if (here->replies == 0) {
      here->reply = seen.at;
      here->status = header.status;
      here->first_reply = seen.time;
    }
    count(here->replies);
    here->reply_came = here->reply_came || seen.packet.direction != wire::Direction::out;
    // A retry may succeed where the first attempt was refused.
    if (!transaction.sm_status || (!transaction.accepted() && header.status == 0)) {
      transaction.sm_status = header.status;
      if (header.status == 0 && transaction.join.mgid != record->mgid) {  // the SA chose the MGID
        std::erase(fabric_.transactions_of[transaction.group], *id);
        transaction.join.mgid = record->mgid;
        transaction.group = member_table_.id_of(record->mgid);
        fabric_.transactions_of[transaction.group].push_back(*id);
      }
      apply(transaction, *record, {seen.time, seen.at});
    }
  }
  settle(transaction);
}

void Exchanges::apply(Transaction& transaction, const mad::McMember& reply, Stamp now) {
  transaction.answered = now.time;
  const bool leave = transaction.join.leave;
  if (transaction.accepted()) {
    leave ? member_table_.left(transaction, reply, now) : member_table_.joined(transaction, reply, now);
  } else if (leave) {
    // The SA also refuses to let one port leave for another.
    const bool complete = (transaction.component_mask & mad::component::kToJoin) == mad::component::kToJoin;
    if (transaction.sm_status == mad::status::kInvalidRequest && complete)
      member_table_.leave_refused(transaction, now);
  } else if (transaction.sm_status == mad::status::kTooFewComponents) {
    member_table_.gone(transaction.group, now);
  } else if (transaction.sm_status == mad::status::kNoResources) {
    const uint64_t guid = transaction.join.gid.guid();
    fabric_.starved_ports.insert(guid);
    if (!member_table_.has_groups(guid)) fabric_.starved_without_groups.insert(guid);
  }
}

// The requester's view where it was captured; else that of whoever saw a reply.
void Exchanges::settle(Transaction& transaction) const {
  const auto rank = [&](const Sighting& seen) {
    const auto point = fabric_.points.find(seen.point);
    const bool requester = !point->second.at_sm && seen.requests > 0;
    // A short capture at the SM looks like the requester's. But only the requester sees every retry, and it
    // stops at a reply.
    const int attempts = requester && retried(seen) && !seen.retried_after_reply ? seen.requests : 0;
    return std::tuple{requester, attempts, attempts > 0 && seen.replies == 0, seen.replies > 0};
  };
  const Sighting& view = transaction.sightings.size() == 1
                             ? transaction.sightings.front()
                             : *std::ranges::max_element(transaction.sightings, {}, rank);
  Join& join = transaction.join;
  if (view.requests > 0) join.request = view.request;
  if (view.replies > 0 && !transaction.timed_out && !answered_too_late(view)) {
    join.result = view.status == 0 ? Join::Result::ok : Join::Result::rejected;
    join.status = view.status;
    join.reply = view.reply;
    return;
  }
  join.result = retried(view) || transaction.timed_out ? Join::Result::unanswered : Join::Result::pending;
  join.status.reset();
  join.reply = {};
}

void Exchanges::timed_out(const Observation& seen, uint32_t id) {
  const auto is_here = [&](const Sighting& one) { return from_same_place(one, seen); };
  for (auto known = fabric_.transactions.rbegin(); known != fabric_.transactions.rend(); ++known) {
    if (fabric_.when.to - known->join.time > 10 * kLongestWait) return;
    const Sighting* here = known->id == id ? sighting_where(known->sightings, is_here) : nullptr;
    if (here == nullptr || here->replies > 0) continue;
    known->timed_out = true;
    return settle(*known);
  }
}

void Exchanges::query(const Message& message, QueryKey key) {
  const auto& [seen, header, sa] = message;
  const Stamp now{seen.time, seen.at};
  if (queries_.size() >= kMaxOpenQueries || table_bytes_ > 2 * mad::Reassembly::kMaxBytes) {
    queries_.clear();
    table_bytes_ = 0;
  }
  if (!header.is_response()) {
    queries_.try_emplace(key, Query{.component_mask = sa.component_mask, .asked = now});
    return;
  }
  if (header.status != 0 || header.method == mad::method::kGetResponse) {
    const auto asked = queries_.extract(key);
    if (header.status != 0) return;
    if (header.attribute == mad::PathRecord::kAttribute) {
      if (const auto path = mad::PathRecord::parse(sa.data)) read_path(*path, now);
    } else if (const auto record = mad::McMember::parse(sa.data)) {
      member_table_.listed(*record, asked.empty() ? now.time : asked.mapped().asked.time, now);
    }
    return;
  }
  // A segment that is repeated after the table is complete starts nothing.
  if (sa.segmented && sa.segment > 1 && !queries_.contains(key)) return;
  Query& open = queries_.try_emplace(key, Query{.asked = now}).first->second;
  if (open.answered.at.frame == 0) open.answered.at = seen.at;
  open.answered.time = seen.time;
  open.attribute = header.attribute;
  open.stride = std::max(open.stride, sa.record_stride);
  table_bytes_ -= std::min(table_bytes_, open.table.bytes_held());
  if (open.table.add(sa)) {
    read_table(open);
    queries_.erase(key);
  } else {
    table_bytes_ += open.table.bytes_held();
    if (open.table.too_long() && !fabric_.overlong_table) fabric_.overlong_table = seen.at;
  }
}

void Exchanges::read_path(const mad::PathRecord& record, Stamp now) {
  if (!record.destination.empty() &&
      paths_.insert({record.source, record.destination, record.pkey, record.sl}).second) {
    fabric_.paths.push_back({now.time, now.at, record});
  }
}

void Exchanges::read_table(const Query& query) {
  const Stamp now = query.answered;
  if (query.attribute == mad::PathRecord::kAttribute) {
    for (const auto& path : mad::records_of<mad::PathRecord>(query.table.data(), query.stride))
      read_path(path, now);
    return;
  }
  absl::flat_hash_set<uint16_t> partitions;
  std::vector<GroupId> with_members;
  for (const auto& record : mad::records_of<mad::McMember>(query.table.data(), query.stride)) {
    if (record.mgid.bytes[0] != 0xff) continue;
    member_table_.listed(record, query.asked.time, now);
    partitions.insert(record.pkey & 0x7fff);
    const GroupId id = member_table_.id_of(record.mgid);
    if (record.port_gid.guid() != 0 && (with_members.empty() || with_members.back() != id))
      with_members.push_back(id);
  }
  if (query.table.maybe_cut() || query.stride == 0 || query.table.data().size() % query.stride != 0) return;
  if ((query.component_mask & ~(mad::component::kMgid | mad::component::kMlid)) == 0) {
    for (const GroupId id : with_members) member_table_.members_listed(id, query.asked.time, now);
  }
  // The SA hides the groups of partitions that the asker is not in, and with a key lists no empty group.
  if (query.component_mask == 0 && with_members.empty()) {
    member_table_.groups_listed([&](uint16_t pkey) { return partitions.contains(pkey); }, query.asked.time,
                                now);
  }
}

void Exchanges::notice(const Message& message) {
  const auto notice = mad::Notice::parse(message.sa.data);
  if (!notice) return;
  const Stamp now{message.seen.time, message.seen.at};
  if (notice->trap == mad::Notice::kPortOutOfService) {
    member_table_.lose_port(notice->gid.guid(), MemberPeriod::End::port_bounced, now);
  } else if (notice->trap == mad::Notice::kGroupCreated) {
    member_table_.announced(notice->gid, true, now);
  } else if (notice->trap == mad::Notice::kGroupDeleted) {
    member_table_.announced(notice->gid, false, now);
  }
}

void Exchanges::finish(const std::function<bool(PointId, const Interval&)>& watched) {
  if (const auto sm = fabric_.gid_of_lid(sa_lid_)) {
    const auto by_sm = [&](const Transaction& one) { return one.join.gid.guid() == sm->guid(); };
    if (std::ranges::none_of(fabric_.transactions, by_sm)) fabric_.unseen_joiner = sm->guid();
  }
  std::vector<const Query*> unfinished;
  for (const auto& [key, open] : queries_) {
    if (open.attribute != 0) unfinished.push_back(&open);
  }
  std::ranges::sort(unfinished, {}, [](const Query* open) { return open->answered.at; });
  size_t member_tables = 0;
  for (const Query* open : unfinished) {
    read_table(*open);
    member_tables += open->attribute == mad::McMember::kAttribute ? 1 : 0;
  }
  if (member_tables > 0) {
    fabric_.unread.push_back(
        {fmt::format("{} of groups or members came back incomplete, so some may be absent here",
                     counted(member_tables, "table")),
         "take a snapshot: mcscope snapshot -w FILE"});
  }
  for (Transaction& transaction : fabric_.transactions) {
    settle(transaction);
    if (transaction.join.result != Join::Result::pending) continue;
    const bool waited_out = std::ranges::any_of(transaction.sightings, [&](const Sighting& seen) {
      return seen.replies == 0 && watched(seen.point, {seen.last_request, seen.last_request + kLongestWait});
    });
    if (waited_out) transaction.join.result = Join::Result::unanswered;
  }
}

}  // namespace mcscope::analyzer
