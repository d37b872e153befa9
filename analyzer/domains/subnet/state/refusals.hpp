// What the judges of refusals share.
#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

constexpr std::string_view kStartSm =
    "start the SM, and read in its log why it stopped; `sminfo` shows whether one answers";

// A sender asks for a group before anyone listens, and asks again later.
bool is_routine(const Refusal& refusal, uint8_t join_state);
// One whose code is join-rejected.
Refusal refusal_of(std::string_view cause, Confidence confidence, std::string_view field, std::string reason,
                   std::string_view fix);
Refusal exhausted(Confidence confidence, std::string reason);
// For "no resources" and "denied": the pool, a limit of the port's own, or neither.
Refusal out_of_resources(const SubnetState& fabric, const Transaction& transaction, uint16_t status);

}  // namespace mcscope::analyzer
