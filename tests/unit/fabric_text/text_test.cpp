#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "analyzer/domains/domains.hpp"
#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/text/facts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSubsetOf;
using testing::IsSupersetOf;
using testing::Not;

const std::string kTopology = R"(vendid=0x0
switchguid=0x2c90300a11002(2c90300a11002)
Switch	36 "S-0002c90300a11002"		# "leaf2" enhanced port 0 lid 16 lmc 0
[12][ext 3]	"H-0002c90300a10020"[1](2c90300a10021) 		# "node02 HCA-1" lid 18 4xQDR

vendid=0x0
caguid=0x2c90300a10020
Ca	2 "H-0002c90300a10020"		# "node02 HCA-1"
[1](2c90300a10021) 	"S-0002c90300a11002"[12][ext 3]		# lid 18 lmc 0 "leaf2" lid 16 4xQDR
)";

const std::string kPorts =
    "CA    18  1 0x0002c90300a10021 4x EDR - SW    16 12 0x0002c90300a11002 ( 'node02 HCA-1' - 'leaf2' )\n"
    "SW    16 13 0x0002c90300a11002 4x ???                                    'leaf2'\n";

const std::string kHeading =
    "Multicast mlids [0xc000-0xc004] of switch DR path slid 0; dlid 0; 0,1 guid 0x0002c90300a11002 "
    "(leaf2):\n";
const std::string kTable = kHeading +
                           "            0                   1     \n"
                           "     Ports: 0 1 2 3 4 5 6 7 8 9 0 1 2 \n"
                           " MLid\n"
                           "0xc000        x x                   x \n"
                           "0xc001      x             x           \n"
                           "0xc003                              x \n"
                           "3 valid mlids dumped \n";

const std::string kDump =
    "MC Group 0xc001 : mgid=0xff12401bffff0000:0x000000000f010101 "
    "port_gid=0xfe80000000000000:0x0002c90300a10011 "
    "qkey=0x00000b1b mlid=0xc001 mtu=0x84 tclass=0x00 pkey=0xffff rate=0x87 pkt_life=0x80 "
    "sl_flow_hop=0x30000000 scope_state=0x01 proxy_join=0x0\n\n"
    "mcm_port: port_gid=0xfe80000000000000:0x0002c90300a10021 scope_state=0x29 proxy_join=0x0\n\n";

const std::string kRecords = R"(MCMember Record dump:
		MGID....................ff12:401b:ffff::f01:102
		PortGid.................fe80::2:c903:a1:41
		mlid....................0xc002
		JoinState...............0x4
MCMemberRecord member dump:
		MGID....................ff12:401b:ffff::f01:102
		Mlid....................0xC002
		PortGid.................fe80::2:c903:a1:51
		ScopeState..............0x21
		NodeDescription.........node05 HCA-1
MCMemberRecord group dump:
		MGID....................ff12:401b:ffff::f01:103
		Mlid....................0xC003
		Mtu.....................0x84
)";

const std::string kLog =
    "Dec 25 11:33:15 541140 [440F6C0] 0x02 -> SUBNET UP\n"
    "Dec 25 11:33:15 541141 [440F6C0] 0x04 -> validate_port_caps: Port's MTU 4 is less than 5\n"
    "Dec 25 11:33:15 541142 [440F6C0] 0x01 -> mcmr_rcv_join_mgrp: ERR 1B12: validate_more_comp_fields, "
    "validate_port_caps, or JoinState = 0 failed for MGID: ff12:401b:8010::ffff:ffff port 0x0002c90300a10021 "
    "(node02 (rack 4)), sending IB_SA_MAD_STATUS_REQ_INVALID\n"
    "Dec 25 11:33:16 619613 [2B9FF6C0] 0x01 -> umad_receiver: ERR 5412: Failed to obtain request madw\n";

const std::string kIpoib =
    "GID: ff12:401b:ffff:0:0:0:0:16\n  created: 4295\n  queuelen: 0\n  complete: no\n  send_only: yes\n";

const std::vector<std::string> kAll{kTopology, kTable, kDump, kRecords, kLog, kIpoib};

TextInput input(std::string_view text) {
  TextInput result{.path = "mail"};
  for (const std::string_view line : split(text, '\n')) result.lines.emplace_back(line);
  return result;
}

FabricFacts facts_of(std::string_view text) { return read_fabric_text(input(text)); }

// One line for each thing that the text is taken to say.
std::set<std::string> claims(std::string_view text) {
  const FabricFacts facts = facts_of(text);
  std::set<std::string> all;
  for (const auto& node : facts.nodes) {
    if (!node.description.empty()) all.insert(fmt::format("{:x} is {}", node.guid, node.description));
  }
  for (const auto& port : facts.ports) {
    if (port.lid != 0) all.insert(fmt::format("{:x}/{} lid {}", port.node_guid, port.number, port.lid));
    if (port.rate_mbps != 0)
      all.insert(fmt::format("{:x}/{} at {}", port.node_guid, port.number, port.rate_mbps));
  }
  for (const auto& link : facts.links) {
    all.insert(fmt::format("{:x}/{} to {:x}/{}", link.node_guid, link.port, link.peer_guid, link.peer_port));
  }
  for (const auto& group : facts.groups) {
    all.insert(fmt::format("{} has {:x}", group.record.mgid.text(), group.record.mlid));
  }
  for (const auto& member : facts.members) {
    all.insert(fmt::format("{} in {} as {}", member.port_gid.text(), member.mgid.text(), member.join_state));
  }
  for (const auto& table : facts.tables) {
    for (unsigned mlid = table.first_mlid; mlid <= table.last_mlid; ++mlid) {
      std::string claim = fmt::format("{:x} sends {:x} to", table.switch_guid, mlid);
      for (const auto& row : table.rows) {
        if (row.mlid != mlid) continue;
        for (const uint8_t port : row.ports) claim += fmt::format(" {}", port);
      }
      all.insert(claim);
    }
  }
  for (const auto& logged : facts.log) {
    if (logged.port_guid != 0) all.insert(fmt::format("{:x} at {:x}", logged.error, logged.port_guid));
  }
  for (const auto& join : facts.ipoib_joins) {
    all.insert(fmt::format("{} complete {} send-only {}", join.mgid.text(), join.complete, join.send_only));
  }
  return all;
}

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size()) {
    text.replace(at, old.size(), with);
  }
  return text;
}

// As a mail program does.
std::string wrapped(std::string_view text) {
  std::string result;
  for (std::string_view line : split(text, '\n')) {
    while (line.size() > 72) {
      const size_t blank = line.rfind(' ', 72);
      result += std::string(line.substr(0, blank)) + "\n";
      line.remove_prefix(blank + 1);
    }
    result += std::string(line) + "\n";
  }
  return result;
}

TEST(FabricText, Topology) {
  EXPECT_THAT(
      claims(kTopology),
      ElementsAre("2c90300a10020 is node02 HCA-1", "2c90300a10020/1 at 40000", "2c90300a10020/1 lid 18",
                  "2c90300a10020/1 to 2c90300a11002/12", "2c90300a11002 is leaf2", "2c90300a11002/0 lid 16",
                  "2c90300a11002/12 at 40000", "2c90300a11002/12 to 2c90300a10020/1"));
  EXPECT_THAT(claims(kPorts),
              IsSupersetOf({"2c90300a10021 is node02 HCA-1", "2c90300a10021/1 at 100000",
                            "2c90300a10021/1 to 2c90300a11002/12", "2c90300a11002/0 lid 16"}));
  EXPECT_THAT(facts_of(kPorts).warnings, IsEmpty());
}

TEST(FabricText, TablesInThreeForms) {
  const std::set<std::string> expected{"2c90300a11002 sends c000 to 1 2 12",
                                       "2c90300a11002 sends c001 to 0 7", "2c90300a11002 sends c002 to",
                                       "2c90300a11002 sends c003 to 12", "2c90300a11002 sends c004 to"};
  EXPECT_EQ(claims(kTable), expected);
  EXPECT_EQ(claims(kHeading +
                   " MLid   Port Mask\n0xc000   1006\n0xc001   0081\n0xc003   1000\n3 valid mlids dumped"),
            expected);
  EXPECT_THAT(claims("Switch 0x0002c90300a11002\nLID    : Out Port(s)\n0xC000 : 0x001  0x002  0x00C\n"),
              IsSupersetOf({"2c90300a11002 sends c000 to 1 2 12", "2c90300a11002 sends c001 to"}));
}

TEST(FabricText, GroupsAndMembers) {
  EXPECT_THAT(claims(kDump), ElementsAre("fe80::2:c903:a1:21 in ff12:401b:ffff::f01:101 as 9",
                                         "ff12:401b:ffff::f01:101 has c001"));
  const auto group = facts_of(kDump).groups.at(0);
  EXPECT_EQ(std::tuple(group.record.mtu, group.record.rate, group.record.sl, group.record.qkey),
            std::tuple(4, 7, 3, 0xb1bU));
  EXPECT_THAT(claims(kRecords),
              ElementsAre("fe80::2:c903:a1:41 in ff12:401b:ffff::f01:102 as 4",
                          "fe80::2:c903:a1:51 in ff12:401b:ffff::f01:102 as 1",
                          "ff12:401b:ffff::f01:102 has c002", "ff12:401b:ffff::f01:103 has c003"));
  EXPECT_THAT(claims(kIpoib), ElementsAre("ff12:401b:ffff::16 complete false send-only true"));
}

TEST(FabricText, LogKeepsWhatIsAboutMulticast) {
  for (const std::string& text : {kLog, wrapped(kLog)}) {
    const auto log = facts_of(text).log;
    ASSERT_EQ(log.size(), 2U);
    EXPECT_EQ(log[0].message, "Port's MTU 4 is less than 5");
    EXPECT_EQ(std::tuple(log[1].error, log[1].port_guid, log[1].description),
              std::tuple(0x1b12, 0x2c90300a10021U, "node02 (rack 4)"));
    EXPECT_EQ(log[1].mgid, Gid::parse("ff12:401b:8010::ffff:ffff"));
  }
}

TEST(FabricText, SeveralOutputsInOneMail) {
  std::string mail = "Switch 2 seems wrong...\n[1] see below\n";
  std::set<std::string> expected;
  for (const std::string& text : kAll) {
    mail += "[root@sm ~]# tool\n" + text;
    expected.merge(claims(text));
  }
  for (const std::string& text : {mail, replaced(mail, "\n", "\n> > "), replaced(mail, "\n", "\n\n    "),
                                  replaced(mail, "  ", "\xc2\xa0 "), replaced(mail, " \n", "\n")}) {
    EXPECT_EQ(claims(text), expected);
    EXPECT_THAT(facts_of(text).warnings, IsEmpty());
  }
  EXPECT_EQ(claims(replaced(replaced(kPorts, "'", "\u2019"), " - ", " \u2013 ")), claims(kPorts));
  EXPECT_EQ(claims(replaced(kTopology, "\"", "\u201d")), claims(kTopology));
  EXPECT_EQ(claims(replaced(kRecords, "...", "\u2026")), claims(kRecords));
  EXPECT_EQ(claims(wrapped(kDump)), claims(kDump));
  EXPECT_EQ(claims(wrapped(kTable)), claims(kTable));
  EXPECT_EQ(fabric_text_format(input(kTable + kLog)), "multicast tables and opensm.log");
}

TEST(FabricText, OtherTextIsNotOurs) {
  for (const char* text : {"", "Switch 8 \"leaf0\"\n[1] \"node00\"[1]\n", "0xc001 is its MLID\n",
                           "PathRecord dump:\n\t\tpkey.....0xffff\n", "GID: fe80::1\n  complete: yes\n"}) {
    EXPECT_EQ(fabric_text_format(input(text)), "") << text;
  }
}

TEST(FabricText, DamageIsNamedAndNeverMisread) {
  struct Damage {
    const std::string& text;
    std::string_view old, with, warning;
  };
  const std::string_view row = "0xc001      x             x";
  for (const auto& [text, old, with, warning] : std::vector<Damage>{
           {kTable, row, "0xc001 x x", "mail:6: the row of MLID 0xc001 is left out: its spacing"},
           {kTable, row, "0xc001\tx\t\tx", "mail:6: the row of MLID 0xc001"},
           {kTable, row, "0xc001      x\n      x",
            "mail:7: the row of MLID 0xc001 is left out: it is wrapped"},
           {kTable, row, "", "mail:8: \"3 valid mlids dumped\" follows 2 rows"},
           {kTable, row, "...", "mail:1: this table is cut"},
           {kTable, "guid 0x0002c903", "guid 0x", "mail:1: the switch's GUID"},
           {kTopology, "Ca\t2 \"H-0002c903", "Ca\t2 \"H-c903", "mail:8: the node's GUID is damaged"},
           {kTopology, "[1](2c90300a10021) \t\"", "[3](2c90300a10021) \t\"",
            "mail:9: the node above has no port 3"},
           {kDump, "mlid=0xc001", "mlid=0xc0", "mail:1: mlid \"0xc0\" is not a multicast LID"},
           {kDump, "MC Group", "", "mail:3: this member has no MC Group line"},
           {kRecords, "a1:41", "a1:4g", "mail:3: portgid \"fe80::2:c903:a1:4g\" is not a GID"},
           {kRecords, "\t\tJoinState...............0x4\n", "",
            "mail:1: the record that starts here has no joinstate"},
           {kLog, "1B12", "1B1", "mail:3: the error's code"},
           {kIpoib, "yes", "ye", "mail:5: send_only \"ye\""}}) {
    const std::string damaged = replaced(text, old, with);
    EXPECT_THAT(facts_of(damaged).warnings, Contains(HasSubstr(std::string(warning))));
    EXPECT_THAT(claims(damaged), IsSubsetOf(claims(text))) << warning;
  }
}

TEST(FabricText, TextCutAnywhereSaysNothingNew) {
  for (const std::string& text : kAll) {
    const auto whole = claims(text);
    for (size_t size = 0; size < text.size(); ++size) {
      ASSERT_THAT(claims(text.substr(0, size)), IsSubsetOf(whole)) << text.substr(0, size);
    }
  }
}

TEST(FabricText, WarningsAboutNoiseAreFewAndPrintable) {
  std::mt19937 random(1);
  const std::string whole = kTopology + kPorts + kTable + kDump + kRecords + kLog + kIpoib;
  for (int round = 0; round < 300; ++round) {
    std::string text = whole;
    for (int change = 0; change < 40; ++change)
      text[random() % text.size()] = "\n\x1b[]\"'(): x0.f"[random() % 15];
    const auto warnings = facts_of(text).warnings;
    EXPECT_LE(warnings.size(), 6U);
    EXPECT_THAT(warnings, Not(Contains(HasSubstr("\x1b"))));
  }
}

}  // namespace
}  // namespace mcscope::analyzer
