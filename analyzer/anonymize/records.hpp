// Event records, made anew from the fields for which there is a rule.
#pragma once

#include "analyzer/anonymize/aliases.hpp"
#include "wire/event.hpp"
#include "wire/frame.hpp"

namespace mcscope::analyzer::anonymize {

// The whole frame; empty for a type that this release does not know. Throws Error for one that it knows and
// has no rule for, since the file would then tell another story.
Buffer record_like(const wire::Event& event, Aliases& aliases);

// "record.field" for each field that this release knows, and that has no rule which fits it.
std::vector<std::string> fields_without_rule();

// Equal fingerprints stay equal, but no longer follow from the payload.
wire::Fingerprint rekeyed(const wire::Fingerprint& original, const Secret& secret);

}  // namespace mcscope::analyzer::anonymize
