#include <absl/container/flat_hash_map.h>

#include "analyzer/core/json_writer.hpp"
#include "analyzer/report/terminal.hpp"

namespace mcscope::analyzer {
namespace {

template <class List, class Convert>
Json array_of(const List& list, Convert convert) {
  Json array = Json::array();
  for (const auto& item : list) array.push_back(convert(item));
  return array;
}

// Building by assignment spares the copies that initialiser lists make.
class Object {
 public:
  Object& operator()(const char* key, Json value) {
    json_.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
    return *this;
  }
  Json done() { return std::move(json_); }

 private:
  Json json_ = Json::object();
};

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

// A large subnet's groups and joins would take seconds as trees, so they are written straight
// out, one to a line. None of their values needs escaping.
class LongLists {
 public:
  explicit LongLists(JsonWriter& report) : report_(report) {}

  template <class Item>
  void write(std::string_view key, const std::vector<Item>& items) {
    report_.begin_list(key);
    for (const Item& item : items) {
      out_ = &report_.add_text();
      write(item);
    }
  }

 private:
  void write(const Group& group) {
    const auto ip = ip_group_of(group.mgid);
    text(R"({"mgid": )", text_of(group.mgid));
    text(R"(, "ip": )", ip ? ip->short_text() : "");
    number<uint16_t>(R"(, "mlid": )", group.mlid);
    number<uint16_t>(R"(, "pkey": )", group.pkey);
    number<uint32_t>(R"(, "qkey": )", group.qkey);
    number<uint8_t>(R"(, "sl": )", group.sl);
    *out_ += R"(, "members": [)";
    for (const Group::Member& member : group.members) {
      text(&member == group.members.data() ? R"({"gid": )" : R"(, {"gid": )", text_of(member.gid));
      number<uint8_t>(R"(, "join_state": )", member.join_state);
      *out_ += '}';
    }
    *out_ += "]}";
  }

  void write(const Join& join) {
    constexpr std::array<std::string_view, 4> kResults = {"", "ok", "rejected", "unanswered"};
    text(R"({"time": )", rfc3339(join.time));
    text(R"(, "op": )", join.leave ? "leave" : "join");
    text(R"(, "gid": )", text_of(join.gid));
    text(R"(, "mgid": )", text_of(join.mgid));
    text(R"(, "result": )", kResults[static_cast<size_t>(join.result)]);
    number<uint16_t>(R"(, "status": )", join.status);
    text(R"(, "cause": )", join.cause);
    *out_ += '}';
  }

  void text(std::string_view key, std::string_view value) {
    *out_ += key;
    if (value.empty()) {
      *out_ += "null";
    } else {
      ((*out_ += '"') += value) += '"';
    }
  }

  template <class T>
  void number(std::string_view key, std::optional<T> value) {
    (*out_ += key) += value ? std::to_string(*value) : "null";
  }

  const std::string& text_of(const Gid& gid) {
    const auto [entry, added] = texts_.try_emplace(gid);
    if (added) entry->second = gid.text();
    return entry->second;
  }

  JsonWriter& report_;
  std::string* out_ = nullptr;
  absl::flat_hash_map<Gid, std::string> texts_;
};

class Writer {
 public:
  explicit Writer(const Analysis& analysis) : analysis_(analysis) {}

  Json operator()(const Input& input) const {
    return Object()("path", input.path)("packets", input.packets)("malformed", input.malformed)(
               "capture_drops", or_null(input.capture_drops))("cut_short", input.cut_short)(
               "text_format", or_null(input.text_format))
        .done();
  }

  Json operator()(const Point& point) const {
    const Clock& clock = point.clock;
    return Object()("name", point.name)("host", or_null(point.host))("port", or_null(point.port))(
               "backend", or_null(point.backend))(
               "addresses", array_of(point.addresses, [](const Gid& address) { return address.text(); }))(
               "clock_domain", clock.domain)(
               "clock_offset_ns", clock.knots.empty() ? 0 : clock.knots[0].offset)("clock_uncertainty_ns",
                                                                                   clock.uncertainty)
        .done();
  }

  Json operator()(const Row& row) const {
    const Stream& stream = analysis_.streams[row.stream];
    const Place& place = analysis_.places[row.place];
    const bool receives = place.kind == PlaceKind::qp;
    Object causes;
    for (const auto& [code, count] : row.causes) causes(std::string(code.text()).c_str(), count);
    return Object()("mgid", stream.mgid.text())("sender", sender_json(stream))(
               "point", analysis_.points[place.point].name)("qpn", receives ? or_null(place.qpn) : Json())(
               "sent", row.sent)("received", row.received)("missing", row.missing)(
               "not_member", row.not_member)("unknown", row.unknown)("duplicated", row.duplicated)(
               "reordered", row.reordered)("causes", causes.done())("place", name_of(place.kind))(
               "group_port", or_null(stream.group_port))("pid", place.pid != 0 ? Json(place.pid) : Json())(
               "process", or_null(place.process))
        .done();
  }

  Json operator()(const Finding& finding) const {
    return Object()("code", finding.code.text())("severity", name_of(finding.severity))(
               "confidence", name_of(finding.confidence))("summary", finding.summary)("fix", finding.fix)(
               "mgid", or_null(finding.mgid))("point", point_name(finding.point))(
               "gid", or_null(finding.gid))("qpn", or_null(finding.qpn))("count", finding.count)(
               "evidence", evidence_of(finding.evidence))("details", finding.details)(
               "first", first_of(finding.when))("last", last_of(finding.when))
        .done();
  }

  Json operator()(const Incident& incident) const {
    const Json where = incident.where ? location_json(*incident.where) : Json();
    const auto part_of = [&](const FailedPart& part) {
      return Object()("where", location_json(part.where))("points", names_of(part.points)).done();
    };
    return Object()("code", incident.code.text())("severity", name_of(incident.severity))(
               "confidence", name_of(incident.confidence))("summary", incident.summary)("fix", incident.fix)(
               "points", names_of(incident.points))(
               "groups", array_of(incident.groups, [](const Gid& group) { return group.text(); }))(
               "count", incident.count)("first", first_of(incident.when))("last", last_of(incident.when))(
               "where", where)("parts", array_of(incident.parts, part_of))("findings", incident.findings)(
               "evidence", evidence_of(incident.evidence))("details", incident.details)
        .done();
  }

  Json operator()(const Coverage& coverage) const {
    return Object()("stage", name_of(coverage.stage))("checked", coverage.checked)(
               "points", names_of(coverage.points))("note", coverage.note)
        .done();
  }

  Json operator()(const OpenQuestion& open) const {
    return Object()("question", open.question)("settle", open.settle).done();
  }

  Json operator()(const TimelineEvent& event) const {
    return Object()("time", rfc3339(event.time))("kind", event.kind)("text", event.text)(
               "mgid", or_null(event.mgid))("point", point_name(event.point))("evidence",
                                                                              frame(event.at).done())
        .done();
  }

  Json operator()(const Journey::Step& step) const {
    const Place* place = step.place ? &analysis_.places[*step.place] : nullptr;
    return Object()("stage", step.stage)("where", step.where)(
               "point", place != nullptr ? point_name(place->point) : Json())(
               "qpn", place != nullptr ? or_null(place->qpn) : Json())("state", name_of(step.state))(
               "cause", or_null(step.cause.text()))("text", step.text)(
               "time", step.time ? Json(rfc3339(*step.time)) : Json())(
               "evidence", array_of(step.frames, [this](const FrameRef& at) { return frame(at).done(); }))
        .done();
  }

  Json operator()(const Journey& journey) const {
    const Stream& stream = analysis_.streams[journey.stream];
    const MessageRecord& message = journey.message;
    return Object()("mgid", stream.mgid.text())("sender", sender_json(stream))("message", message.index + 1)(
               "psn", stream.numbering == Numbering::psn ? or_null(message.number) : Json())(
               "sequence", stream.numbering == Numbering::sequence ? or_null(message.number) : Json())(
               "time", rfc3339(message.time))("length", message.length)("steps",
                                                                        array_of(journey.steps, *this))
        .done();
  }

 private:
  // What has no end within the evidence, or no time at all, has none here.
  static Json first_of(const std::optional<Interval>& when) { return when ? time_of(when->from) : Json(); }
  static Json last_of(const std::optional<Interval>& when) { return when ? time_of(when->to) : Json(); }
  static Json time_of(Time time) {
    return time <= kAlways / 2 || time >= kForever ? Json() : Json(rfc3339(time));
  }

  Json evidence_of(const std::vector<Evidence>& list) const {
    return array_of(list, [this](const Evidence& one) { return frame(one.at)("note", one.note).done(); });
  }

  Json names_of(const std::vector<PointId>& points) const {
    return array_of(points, [this](PointId point) { return analysis_.points[point].name; });
  }

  Json point_name(const std::optional<PointId>& point) const {
    return point ? Json(analysis_.points[*point].name) : Json();
  }

  Object frame(const FrameRef& at) const {
    const Input& input = analysis_.inputs.at(at.input);
    const Json number = at.frame != 0 ? Json(at.frame) : Json();
    Object object;
    object("path", input.path)("frame", input.text_format.empty() ? number : Json());
    if (!input.text_format.empty()) object("line", number);
    return object;
  }

  const Analysis& analysis_;
};

}  // namespace

void write_json_report(const Analysis& analysis, const std::function<void(std::string_view)>& sink) {
  const Writer writer(analysis);
  JsonWriter report(sink);
  report.value("schema", 1);
  report.value("verdict", name_of(analysis.verdict));
  report.value("headline", analysis.headline);
  report.list("incidents", analysis.incidents, writer);
  report.list("coverage", analysis.coverage, writer);
  report.list("inputs", analysis.inputs, writer);
  report.list("points", analysis.points, writer);
  LongLists lists(report);
  lists.write("groups", analysis.groups);
  lists.write("joins", analysis.joins);
  report.list("deliveries", analysis.rows, writer);
  report.list("findings", analysis.findings, writer);
  report.list("open_questions", analysis.open_questions, writer);
  if (analysis.options.timeline) report.list("timeline", analysis.timeline, writer);
  for (const auto& domain : analysis.domains) domain->add_json(report);
  report.finish();
}

std::string json_report(const Analysis& analysis) {
  std::string whole;
  write_json_report(analysis, [&](std::string_view piece) { whole += piece; });
  return whole;
}

std::string journey_json(const Analysis& analysis, const std::vector<Journey>& journeys) {
  return dump(Object()("schema", 1)("messages", array_of(journeys, Writer(analysis))).done());
}

}  // namespace mcscope::analyzer
