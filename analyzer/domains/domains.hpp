// All domains, and the questions that are put to all of them at once.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

std::vector<std::shared_ptr<Domain>> make_domains(const Analysis& analysis);
// The format's name if a domain can read this text, else empty.
std::string text_format_of(const TextInput& text);

// In the order of the stages.
const std::vector<const FindingKind*>& finding_kinds();
// Null if there is none with that code.
const FindingKind* finding_kind(std::string_view code);

}  // namespace mcscope::analyzer
