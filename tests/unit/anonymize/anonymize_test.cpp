#include "analyzer/anonymize/anonymize.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "analyzer/anonymize/feed_headers.hpp"
#include "analyzer/anonymize/records.hpp"
#include "analyzer/engine.hpp"
#include "tests/unit/everyday/spoiling.hpp"
#include "tests/unit/ledger/random_fabric.hpp"
#include "wire/chatter.hpp"

namespace mcscope::test {
namespace {

using analyzer::anonymize::Aliases;
using testing::IsEmpty;

analyzer::anonymize::SecretKey key_of(uint64_t seed) {
  analyzer::anonymize::SecretKey key{};
  store(key.data(), seed);
  return key;
}

Gid gid(std::string_view text) { return Gid::parse(text).value(); }

// MCSCOPE_SEEDS asks for a longer search.
uint64_t seeds_or(uint64_t usual) {
  const char* asked = std::getenv("MCSCOPE_SEEDS");
  return asked != nullptr ? std::stoull(asked) : usual;
}

TEST(Anonymizing, EveryFieldOfEveryRecordHasARule) {
  EXPECT_THAT(analyzer::anonymize::fields_without_rule(), IsEmpty()) << "see analyzer/anonymize/records.cpp";
}

TEST(Anonymizing, EveryFeedProtocolHasARule) {
  EXPECT_THAT(analyzer::anonymize::protocols_without_rule(), IsEmpty())
      << "see analyzer/anonymize/feed_headers.cpp";
}

// Writes the same secret into every text and address of a record, and into a field of a later release.
class SecretPlanter final : public wire::FieldVisitor {
 public:
  static constexpr std::string_view kSecret = "acme-secret.host";

  explicit SecretPlanter(wire::FieldVisitor& write) : write_(write) {
    std::string later(kSecret);
    write_(250, "later", later);
  }

 private:
  bool visit(uint8_t number, std::string_view name, wire::FieldValue& value, bool /*present*/) override {
    if (auto* text = std::get_if<std::string>(&value)) *text = kSecret;
    if (auto* address = std::get_if<Gid>(&value)) std::ranges::copy(kSecret, address->bytes.begin());
    std::visit([&](auto& held) { write_(number, name, held); }, value);
    return false;
  }

  wire::FieldVisitor& write_;
};

TEST(Anonymizing, NoTextOrAddressOfAnyRecordGetsThrough) {
  Aliases aliases({}, key_of(1));
  for (const wire::EventType& type : wire::event_types()) {
    const Buffer frame = wire::event_frame(type.type, [&](wire::FieldVisitor& write) {
      SecretPlanter planter(write);
      type.fields(planter);
    });
    const wire::Event event = wire::Event::parse(Bytes(frame).subspan(14)).value();
    if (type.name == "digest") {
      EXPECT_THROW(analyzer::anonymize::record_like(event, aliases), Error);
      continue;
    }
    const Buffer copy = analyzer::anonymize::record_like(event, aliases);
    EXPECT_EQ(wire::Event::parse(Bytes(copy).subspan(14)).value().type(), type.type);
    for (const std::string_view part : {"acme", "secret", "host"})
      EXPECT_EQ(std::string(copy.begin(), copy.end()).find(part), std::string::npos) << type.name;
  }
}

TEST(Aliases, WellKnownValuesStayAndOthersChange) {
  Aliases aliases({}, key_of(1));
  for (const char* known :
       {"0.0.0.0", "255.255.255.255", "::", "224.0.0.22", "224.0.1.129", "239.255.255.250", "ff02::16",
        "ff05::1:3", "ff12:401b:ffff::ffff:ffff", "ff12:601b:ffff::2"})
    EXPECT_EQ(aliases.address(gid(known)), gid(known)) << known;
  for (const char* own : {"10.0.0.1", "239.0.0.1", "232.0.0.22", "224.0.31.1", "fe80::1", "ff15::1",
                          "ff0e::101", "ff12:401b:8001::ffff:ffff", "ff12:a01b:fe80::1", "ff02::1:ff00:1"}) {
    const Gid alias = aliases.address(gid(own));
    EXPECT_NE(alias, gid(own)) << own;
    EXPECT_EQ(alias.is_multicast(), gid(own).is_multicast()) << own;
    EXPECT_TRUE(!alias.is_multicast() || wire::is_chatter(alias) == wire::is_chatter(gid(own))) << own;
  }
  EXPECT_EQ(aliases.pkey(0xffff), 0xffff);
  EXPECT_EQ(aliases.pkey(0x8001), aliases.pkey(1) | 0x8000);
  EXPECT_NE(aliases.pkey(1), 1);
  EXPECT_EQ(aliases.qkey(0x0123'4567), 0x0123'4567U);
  EXPECT_NE(aliases.qkey(0x1111'1111), 0x1111'1111U);
}

TEST(Aliases, AnAddressInsideAnotherGetsItsOwnAlias) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Aliases aliases({}, key_of(seed));
    const auto alias = [&](const char* text) { return aliases.address(gid(text)); };
    for (const char* mgid : {"ff12:401b:8001::f01:203", "ff12:4001:ffff::f01:203", "ff0e::ffff:239.1.2.3"})
      EXPECT_EQ(ip_group_of(alias(mgid)), alias("239.1.2.3")) << mgid;
    EXPECT_TRUE(stands_for(alias("ff12:601b:8001:7:8:9:a:b"), alias("ff3e:1:2:7:8:9:a:b")));
    EXPECT_EQ(pkey_of(alias("ff12:401b:8001::f01:203")), aliases.pkey(0x8001));
    EXPECT_EQ(aliases.mac(0x0100'5e04'0506), analyzer::anonymize::mac_of_group(alias("232.4.5.6")));
    EXPECT_EQ(alias("232.4.5.6").bytes[12], 232);

    const Mac mac = aliases.mac(0x5254'0012'3456);
    const uint64_t eui = ((mac >> 24) ^ 0x02'0000) << 40 | uint64_t{0xfffe} << 24 | (mac & 0xff'ffff);
    EXPECT_EQ(alias("fe80::5054:ff:fe12:3456"), Gid::from_halves(0xfe80ULL << 48, eui));
    EXPECT_EQ(alias("2001:db8::5054:ff:fe12:3456").guid(), aliases.guid(0x5054'00ff'fe12'3456));
    EXPECT_EQ(alias("ff02::1:ff12:3456").ipv4(), 0xff00'0000 | (mac & 0xff'ffff));
    EXPECT_EQ(std::countl_zero(alias("10.1.2.3").ipv4() ^ alias("10.1.3.3").ipv4()), 23);
    EXPECT_EQ(std::countl_zero(alias("2001:db8:1::1").prefix() ^ alias("2001:db8:3::1").prefix()), 46);
  }
}

TEST(Aliases, NoTwoValuesShareOne) {
  Aliases aliases({}, key_of(1));
  std::set<uint16_t> keys;
  std::set<Gid> groups;
  for (uint32_t value = 0; value <= UINT16_MAX; ++value) {
    keys.insert(aliases.pkey(static_cast<uint16_t>(value)));
    groups.insert(aliases.address(Gid::from_ipv4(0xe000'0000 + value)));
  }
  EXPECT_EQ(keys.size(), 65'536U);
  EXPECT_EQ(groups.size(), 65'536U);
}

// The ledger by point and count, worked out apart from the comparison that anonymizing makes itself.
std::multiset<std::string> results_of(const analyzer::Analysis& analysis) {
  std::multiset<std::string> lines{std::string(name_of(analysis.verdict))};
  for (const analyzer::Row& row : analysis.rows) {
    lines.insert(fmt::format("{}: {} {} {} {} {} {}", analysis.places[row.place].point, row.received,
                             row.missing, row.not_member, row.unknown, row.duplicated, row.reordered));
  }
  for (const analyzer::Finding& finding : analysis.findings)
    lines.insert(fmt::format("{} {} {}", finding.code, finding.point.value_or(0), finding.count));
  return lines;
}

// A file may differ only if it says so, and is then never healthy.
bool keeps_its_results(const ScratchFolder& folder, uint64_t seed) {
  const auto original = analyzer::analyze({folder.path().string()});
  const analyzer::AnonymizedCapture capture = analyzer::anonymized(original, key_of(seed));
  const auto copy = analyzer::analyze({fmt::format("/proc/self/fd/{}", capture.file.get())});
  if (capture.differences.empty()) {
    EXPECT_EQ(results_of(*copy), results_of(*original)) << "seed " << seed;
    return true;
  }
  fmt::print("seed {}: {}\n", seed, capture.differences);
  EXPECT_NE(copy->verdict, analyzer::Verdict::healthy) << "seed " << seed;
  return false;
}

TEST(Anonymizing, RandomFabricsKeepTheirResults) {
  for (uint64_t seed = 1; seed <= seeds_or(30); ++seed) {
    const ScratchFolder folder;
    write_random_fabric(seed, static_cast<Traffic>(seed % 3), folder.path());
    EXPECT_TRUE(keeps_its_results(folder, seed)) << "seed " << seed;
  }
}

TEST(Anonymizing, CapturesWithOffloadsCutsAndRotationKeepTheirResults) {
  const uint64_t seeds = seeds_or(100);
  uint64_t kept = 0;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    Dice dice(seed);
    const Scene scene = random_scene(dice);
    const ScratchFolder folder;
    write_spoilt_captures(scene, dice, folder.path());
    const bool same = keeps_its_results(folder, seed);
    if (!same) fmt::print("  {}\n", dice.story);
    kept += same;
  }
  EXPECT_GE(kept * 100, seeds * 97);
}

}  // namespace
}  // namespace mcscope::test
