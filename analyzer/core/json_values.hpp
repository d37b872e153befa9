// Values that several parts of the JSON report write.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::optional<Gid>& gid) { return gid ? Json(gid->text()) : Json(); }

inline Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

inline Json location_json(const Location& where) {
  Json link = {{"node", where.node}, {"port", or_null(where.port)}};
  if (!where.port_name.empty()) link["port_name"] = where.port_name;
  for (const Location& other : where.alternatives) link["alternatives"].push_back(location_json(other));
  return link;
}

inline Json sender_json(const Stream& stream) {
  if (stream.qpn) return {{"gid", stream.source.text()}, {"qpn", *stream.qpn}};
  return {{"gid", stream.source.text()}, {"port", or_null(stream.source_port)}};
}

}  // namespace mcscope::analyzer
