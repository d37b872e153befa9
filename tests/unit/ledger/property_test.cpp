#include <gtest/gtest.h>

#include "analyzer/engine.hpp"
#include "tests/unit/ledger/random_fabric.hpp"

namespace mcscope::test {

void PrintTo(const Counts& counts, std::ostream* out) {
  *out << "sent " << counts.sent << ", received " << counts.received << ", missing " << counts.missing
       << ", not member " << counts.not_member << ", unknown " << counts.unknown << ", duplicated "
       << counts.duplicated << ", reordered " << counts.reordered;
}

namespace {

Truth ledger_of(const analyzer::Analysis& analysis) {
  Truth ledger;
  for (const analyzer::Row& row : analysis.rows) {
    const analyzer::Stream& stream = analysis.streams[row.stream];
    const uint32_t sender = stream.qpn ? *stream.qpn : stream.source_port.value_or(0);
    ledger[{stream.mgid.text(), stream.source.text(), sender, analysis.point_of(row.place).name}] = {
        row.sent, row.received, row.missing, row.not_member, row.unknown, row.duplicated, row.reordered};
  }
  return ledger;
}

// MCSCOPE_SEEDS asks for a longer search.
void check_random_fabrics(Traffic traffic) {
  const char* asked = std::getenv("MCSCOPE_SEEDS");
  const uint64_t seeds = asked != nullptr ? std::stoull(asked) : 100;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    const ScratchFolder folder;
    const Truth truth = write_random_fabric(seed, traffic, folder.path());
    Truth ledger = ledger_of(*analyzer::analyze({folder.path().string()}));
    ASSERT_EQ(ledger.size(), truth.size()) << "seed " << seed;
    for (const auto& [row, counts] : truth)
      ASSERT_EQ(ledger[row], counts) << "seed " << seed << ", " << testing::PrintToString(row);
  }
}

TEST(RandomFabrics, RoceLedgerEqualsWhatWasInjected) { check_random_fabrics(Traffic::roce); }

TEST(RandomFabrics, UdpLedgerEqualsWhatWasInjected) { check_random_fabrics(Traffic::udp_with_ip_ids); }

TEST(RandomFabrics, UdpWithoutIpIdsLedgerEqualsWhatWasInjected) {
  check_random_fabrics(Traffic::udp_without_ip_ids);
}

}  // namespace
}  // namespace mcscope::test
