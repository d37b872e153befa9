// How the JSON report writes what may be unknown.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "wire/gid.hpp"

namespace mcscope::analyzer {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json or_null(const std::optional<Gid>& gid) { return gid ? Json(gid->text()) : Json(); }

inline Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

}  // namespace mcscope::analyzer
