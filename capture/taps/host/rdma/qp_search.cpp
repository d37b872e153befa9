#include "capture/taps/host/rdma/qp_search.hpp"

#include "base/error.hpp"

namespace mcscope::capture {
namespace {

using Contexts = RdmaResources::Contexts;

constexpr uint32_t kMostPorts = 4;
constexpr uint32_t kQuestionsPerCount = 4096;
// Of the 24 bits of a number, the search covers mlx5's default limit of QPs, and the start of each further
// block: there, a raw-packet QP bears the number of a queue instead.
constexpr uint32_t kUsualNumbers = 1 << 18;
constexpr uint32_t kBlock = 1 << 20, kFurtherBlocks = 15, kStartOfBlock = 1 << 12;
constexpr uint32_t kNumbersInReach = kUsualNumbers + kFurtherBlocks * kStartOfBlock;

// Drivers hand the numbers out in turn, so it goes on from the last one found.
uint32_t number_at(uint32_t step, uint32_t last_found) {
  if (step < kUsualNumbers) return (last_found + step) % kUsualNumbers;
  step -= kUsualNumbers;
  return (step / kStartOfBlock + 1) * kBlock + step % kStartOfBlock;
}

// Nothing if the PD is unknown, or its program has no CQ.
const std::map<uint32_t, uint64_t>* cq_uses_beside(std::optional<uint32_t> pd, const Contexts& contexts) {
  if (pd && !contexts.of_pd.contains(*pd)) return nullptr;
  const auto uses = contexts.cq_uses.find(pd ? contexts.of_pd.at(*pd) : Contexts::kKernel);
  return uses == contexts.cq_uses.end() ? nullptr : &uses->second;
}

}  // namespace

std::vector<uint32_t> QpSearch::forget_changed() {
  const Contexts earlier = std::exchange(contexts_, resources_.contexts());
  std::map<std::optional<uint32_t>, bool> changed;  // by PD
  std::vector<uint32_t> forgotten;
  for (const auto& [qpn, pd] : others_) {
    const auto [known, is_new] = changed.try_emplace(pd);
    if (is_new) {
      const auto *before = cq_uses_beside(pd, earlier), *now = cq_uses_beside(pd, contexts_);
      known->second = before == nullptr || now == nullptr || *before != *now;
    }
    if (known->second) forgotten.push_back(qpn);
  }
  for (const uint32_t qpn : forgotten) others_.erase(qpn);
  return forgotten;
}

QpSearch::Found QpSearch::find_new(const std::set<uint32_t>& followed) {
  using Kind = RdmaResources::QpAnswer::Kind;
  for (const uint32_t qpn : followed) others_.erase(qpn);
  std::vector<uint32_t> likeliest = forget_changed();
  // The kernel files each port's management QPs, 0 and 1, under the port's number.
  for (uint32_t port = 1; port <= kMostPorts; ++port)
    likeliest.insert(likeliest.end(), {port << 24, port << 24 | 1});
  const uint32_t first = last_found_;

  Found found;
  uint64_t count = 0;
  for (size_t step = 0; step < likeliest.size() + kNumbersInReach; ++step) {
    const size_t known = followed.size() + others_.size() + found.size();
    // QPs come and go meanwhile.
    if (known >= count || step % kQuestionsPerCount == 0) count = resources_.counts()["qp"];
    if (known >= count) return found;
    const bool in_turn = step >= likeliest.size();
    const uint32_t qpn =
        in_turn ? number_at(static_cast<uint32_t>(step - likeliest.size()), first) : likeliest[step];
    if (followed.contains(qpn) || others_.contains(qpn) || found.contains(qpn)) continue;
    const RdmaResources::QpAnswer answer = resources_.find_qp(qpn);
    if (answer.kind == Kind::absent) continue;
    if (in_turn && qpn < kUsualNumbers) last_found_ = qpn;
    if (answer.kind == Kind::other) {
      pass_over(qpn, answer.pd);
    } else {
      found[qpn] = answer;
    }
  }
  throw Error("some QPs have unusual numbers");
}

}  // namespace mcscope::capture
