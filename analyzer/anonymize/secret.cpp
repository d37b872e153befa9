#include "analyzer/anonymize/secret.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

uint64_t tweak_of(Secret::Use use, uint32_t variant, uint32_t step) {
  return uint64_t{static_cast<uint8_t>(use)} << 56 | uint64_t{variant} << 8 | step;
}

uint64_t low_bits(uint64_t value, uint32_t bits) { return value & ((uint64_t{1} << bits) - 1); }

}  // namespace

SecretKey random_key() {
  SecretKey key{};
  if (getentropy(key.data(), key.size()) != 0) throw os_error("random numbers for a key");
  return key;
}

Secret::Secret(const SecretKey& key) {
  aes128_set_encrypt_key(&cipher_, key.data());
  cmac_aes128_set_key(&mac_, &key[AES128_KEY_SIZE]);
}

uint64_t Secret::hash(uint64_t first, uint64_t second) const {
  std::array<uint8_t, AES_BLOCK_SIZE> block{};
  store(block.data(), first);
  store(&block[8], second);
  aes128_encrypt(&cipher_, block.size(), block.data(), block.data());
  return load<uint64_t>(block.data());
}

uint64_t Secret::hash(Bytes bytes) const {
  std::array<uint8_t, CMAC128_DIGEST_SIZE> digest{};
  if (!bytes.empty()) cmac_aes128_update(&mac_, bytes.size(), bytes.data());
  cmac_aes128_digest(&mac_, digest.size(), digest.data());
  return load<uint64_t>(digest.data());
}

// A Feistel network, since no cipher has blocks of these sizes.
uint64_t Secret::permute(Use use, uint64_t value, uint32_t bits, uint32_t variant) const {
  constexpr uint32_t kRounds = 10;
  const uint32_t right_bits = bits / 2;
  uint64_t left = value >> right_bits;
  uint64_t right = low_bits(value, right_bits);
  for (uint32_t round = 0; round < kRounds; round += 2) {
    left ^= low_bits(hash(tweak_of(use, variant, round), right), bits - right_bits);
    right ^= low_bits(hash(tweak_of(use, variant, round + 1), left), right_bits);
  }
  return left << right_bits | right;
}

uint64_t Secret::permute_prefixes(Use use, uint64_t value, uint32_t bits,
                                  std::initializer_list<Range> kept) const {
  uint64_t flips = 0;
  for (uint32_t done = 0; done < bits; ++done) {
    const auto prefix = [&](uint64_t of) { return done == 0 ? 0 : of >> (bits - done); };
    const bool leads_to_kept = std::ranges::any_of(kept, [&](const Range& range) {
      return done < range.length && prefix(range.start) == prefix(value);
    });
    flips = flips << 1 | (leads_to_kept ? 0 : hash(tweak_of(use, 0, done), prefix(value)) & 1);
  }
  return value ^ flips;
}

}  // namespace mcscope::analyzer::anonymize
