// The functions that rest on a run's key, which is stored nowhere.
#pragma once

#include <nettle/aes.h>
#include <nettle/cmac.h>

#include <initializer_list>

#include "analyzer/anonymize/key.hpp"
#include "base/bytes.hpp"

namespace mcscope::analyzer::anonymize {

class Secret {
 public:
  // Each use has functions of its own, so that nothing learnt of one carries over to another.
  enum class Use : uint8_t {
    ipv4,
    ipv4_group,
    prefix,
    guid,
    vendor,
    serial,
    group,
    pkey,
    qkey,
    opaque,
    body,
    head,
    sum,
    counter,
    session,
    tail
  };
  // A range of values, by their first `length` bits.
  struct Range {
    uint64_t start = 0;
    uint32_t length = 0;
  };

  explicit Secret(const SecretKey& key);

  uint64_t hash(uint64_t first, uint64_t second) const;
  uint64_t hash(Bytes bytes) const;
  // One to one among the values of 2 to 64 bits. Each `variant` is another permutation.
  uint64_t permute(Use use, uint64_t value, uint32_t bits, uint32_t variant = 0) const;
  // One to one among the values that are not `reserved`; those stay as they are.
  template <class Reserved>
  uint64_t permute_around(Use use, uint64_t value, uint32_t bits, uint32_t variant, Reserved reserved) const {
    if (reserved(value)) return value;
    do {
      value = permute(use, value, bits, variant);
    } while (reserved(value));
    return value;
  }
  // Two results share as many leading bits as their values did (Xu, Fan, Ammar and Moon, 2002). No value
  // enters or leaves a `kept` range.
  uint64_t permute_prefixes(Use use, uint64_t value, uint32_t bits,
                            std::initializer_list<Range> kept = {}) const;

 private:
  aes128_ctx cipher_{};
  mutable cmac_aes128_ctx mac_{};
};

}  // namespace mcscope::analyzer::anonymize
