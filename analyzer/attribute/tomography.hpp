// Multicast loss tomography (Caceres, Duffield, Horowitz and Towsley, 1999). Receivers that lose the same
// messages share a link, and nested sets of them give the shape of the tree. Receivers are joined into a tree
// by how alike their losses are, and a link of it is kept only where chance does not explain what it lost.
#pragma once

#include <functional>

#include "analyzer/attribute/message_set.hpp"

namespace mcscope::analyzer {

// A message that is in neither set says nothing: the receiver did not want it, or was not watched.
struct ReceiverLoss {
  MessageSet lost;
  MessageSet got;
};

struct LossyLink {
  std::vector<size_t> receivers;  // those behind it, in order; one alone for its own link
  MessageSet lost;                // here, and not further up
};

// Each loss of each receiver is in exactly one of the links.
std::vector<LossyLink> find_lossy_links(std::vector<ReceiverLoss> receivers);

// Captures differ in length, so a link's losses may have been seen by only some of those behind it, and then
// look like a link further down. This gives them back. `carried_by` tells which messages may cross a link.
void merge_unwitnessed(std::vector<LossyLink>& links, const std::vector<ReceiverLoss>& receivers,
                       const std::function<MessageSet(const LossyLink&)>& carried_by);

}  // namespace mcscope::analyzer
