#include "analyzer/domains/qos/text/formats.hpp"

#include <gmock/gmock.h>

#include "analyzer/domains/domains.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TextInput text_of(std::string_view content) {
  TextInput text{.path = "pasted.txt"};
  for (const std::string_view line : split(content, '\n')) text.lines.emplace_back(line);
  return text;
}

TEST(MlnxQos, EachOutputIsRead) {
  Complaints complaints;
  const PortQos port_qos =
      read_mlnx_qos(
          text_of("Priority trust state: pcp\nPFC configuration:\n  enabled 0 0 0 0 0 0 0 0\n"
                  "$ mlnx_qos -i eth0 --trust dscp\nPriority trust state: dscp\n\tprio:5 dscp:09,08,\n"
                  "PFC configuration:\n  priority 0 1 2 3 4 5 6 7\n  enabled 0 0 0 1 0 1 0 0\n"),
          complaints)
          .at(1)
          .port_qos;
  EXPECT_EQ(port_qos.lossless, 0x28);
  EXPECT_EQ(port_qos.lossless_evidence.at.frame, 9);
  EXPECT_EQ(port_qos.trust, Trust::dscp);
  EXPECT_EQ(port_qos.priority_of_dscp(9), 5);
  EXPECT_THAT(complaints, IsEmpty());
}

TEST(MlnxQos, SurvivesMailAndTerminals) {
  for (const char* line :
       {"Priority\u00a0trust state:\u00a0dscp", "\x1b[32mPriority trust state: dscp\x1b[0m"}) {
    Complaints complaints;
    EXPECT_EQ(read_mlnx_qos(text_of(line), complaints).at(0).port_qos.trust, Trust::dscp) << line;
    EXPECT_THAT(complaints, IsEmpty());
  }
}

TEST(MlnxQos, ACutTableIsNotReadAsPfcOff) {
  Complaints complaints;
  EXPECT_FALSE(
      read_mlnx_qos(text_of("PFC configuration:\n enabled 0 0 0"), complaints).at(0).port_qos.lossless);
  EXPECT_THAT(complaints, ElementsAre(HasSubstr("pasted.txt:2: PFC needs")));
}

TEST(ShowGids, EachHostsTableStandsAlone) {
  Complaints complaints;
  const auto tables =
      read_show_gids(text_of("mlx5_0 1 0 fe80:0000:0000:0000:0000:00ff:fe00:0001   v1 eth0\n"
                             "mlx5_0 1 1 0000:0000:0000:0000:0000:ffff:0a00:0001 10.0.0.1 v2 vlan20\n"
                             "mlx5_0 1 2 0000:0000:00\n"
                             "mlx5_0 1 0 fe80:0000:0000:0000:0000:00ff:fe00:0002   v1 enp3s0f1\n"),
                     complaints);
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(tables[0].slots.at(1).vlan, 20);
  EXPECT_FALSE(tables[1].slots.at(0).vlan);
  EXPECT_THAT(complaints, ElementsAre(HasSubstr("pasted.txt:3:")));
}

TEST(Partitions, DefinitionsSpanLinesAndHoldGroups) {
  Complaints complaints;
  const auto lines =
      read_partitions(text_of("# sl=9;\nDefault, ipoib : ALL=full;\nfeed = 0x8010 , ipoib, SL=2:\n"
                              "  mgid=ff12:401b::707,sl=5 # prices\n  ALL=full;\nbad=0x11, sl=16 : ALL;"),
                      complaints);
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(std::tuple(lines[0].pkey, lines[0].ipoib, lines[0].sl), std::tuple(0x7fff, true, std::nullopt));
  EXPECT_EQ(std::tuple(lines[1].pkey, lines[1].sl, lines[1].at.frame), std::tuple(0x10, 2, 3));
  EXPECT_EQ(std::tuple(lines[2].pkey, lines[2].sl, lines[2].mgid),
            std::tuple(0x10, 5, Gid::parse("ff12:401b::707")));
  EXPECT_THAT(complaints, ElementsAre(HasSubstr("pasted.txt:6: the SL is not 0 to 15")));
}

TEST(Partitions, NoBreakSpacesAreSpacesAndNoLineIsDroppedSilently) {
  Complaints complaints;
  const auto lines =
      read_partitions(text_of("a=0x10,\u00a0ipoib : ALL=full;\nb=ten : ALL=full;"), complaints);
  EXPECT_TRUE(lines.at(0).ipoib);
  EXPECT_THAT(complaints, ElementsAre(HasSubstr("pasted.txt:2: not a partition's definition")));
}

TEST(Partitions, ADefinitionWithoutItsColonIsNamedButMembersNeedNone) {
  Complaints complaints;
  const auto lines = read_partitions(text_of("a=0x10, ipoib :\n  0x2c9=full,\n  ALL=limited;\n"
                                             "b=0x11 ALL=full;\n"
                                             "c=0x12, ipoib, sl=4\n  ALL=full;\n"
                                             "unnumbered :\n  ALL=full;\n"
                                             "vendid=0x2c9"),
                                     complaints);
  EXPECT_EQ(lines.size(), 1);
  EXPECT_THAT(complaints,
              ElementsAre(HasSubstr("pasted.txt:4: the colon"), HasSubstr("pasted.txt:5: the colon")));
}

TEST(QosPolicy, MatchRulesComeBeforeUlpsAndTheDefault) {
  Complaints complaints;
  const auto rules = read_qos_policy(
      text_of("qos-ulps\n default : 1\n sdp : 2\n ipoib : 3\n any, pkey 0x20-0x2f : 4\nend-qos-ulps\n"
              "qos-levels\nqos-level\n name: Fast\n sl: 6\nend-qos-level\nend-qos-levels\n"
              "qos-match-rules\nqos-match-rule\n pkey: 0x8010\n qos-level-name: Fast\nend-qos-match-rule\n"),
      complaints);
  std::vector<int> levels;
  levels.reserve(rules.size());
  for (const PolicyRule& rule : rules) levels.push_back(rule.sl.value_or(99));
  ASSERT_THAT(levels, ElementsAre(6, 2, 3, 4, 1));
  EXPECT_TRUE(rules[0].names(0x10) && rules[1].conditional && rules[2].names(0x7fff) && rules[3].names(0x25));
  EXPECT_THAT(complaints, IsEmpty());
}

TEST(QosFormats, OtherTextIsNotClaimed) {
  EXPECT_EQ(text_format_of(
                text_of("qos TRUE\nqos_sl2vl 0,1,2,3\nNote: rate=7, sl=1 is wrong;\nint x = a ? b : c;")),
            "");
}

}  // namespace
}  // namespace mcscope::analyzer
