// The replication picture: the tree from the sender to the receivers, and the heat map at its leaves.
#pragma once

#include "analyzer/overview/heat_map.hpp"

namespace mcscope::analyzer {

using BranchId = uint32_t;

// A node of the tree, and the link into it. Its texts are printable.
struct Branch {
  enum class Kind : uint8_t {
    sender,
    switches,
    inferred,  // a link that only shared faults show
    receivers,
  };
  struct Fault {
    uint32_t incident = 0;
    bool on_link = false;  // else in the node
    bool certain = true;   // else other links fit as well
  };

  Kind kind = Kind::receivers;
  std::string name;
  std::string detail;   // "500 receivers", or what became of their messages
  std::string port;     // by which the link leaves the node before, if that is one known port
  bool cabled = false;  // the link is known, and not inferred
  std::string label;    // the name, or a shorter form of it to draw
  std::vector<Fault> faults;
  std::vector<PointId> points;          // all behind it, in the heat map's order; none for an absent host
  Outcome outcome = Outcome::received;  // the worst of theirs
  std::vector<BranchId> below;          // the worst first
  std::vector<BranchId> folded;  // the branches that fared alike and that it stands for; none, or several

  bool link_failed() const { return std::ranges::any_of(faults, &Fault::on_link); }
};

struct Replication {
  std::vector<StreamId> streams;
  std::string title;  // "239.1.1.1 from 10.0.0.1 QP 17"
  std::string basis;  // sentences on how the tree is known
  std::vector<Branch> branches;
  // The sender, the points that saw none of it, and the absent hosts. Empty without streams.
  std::vector<BranchId> roots;
  size_t depth = 0;  // the most nodes between the sender and a receiver
  Folds folds;
  HeatMap heat;
};

// The streams of each sender that had faults, the worst first.
std::vector<std::vector<StreamId>> troubled_senders(const Analysis& analysis, const Scope& scope);
// Of these streams. With several senders there is no one tree, so it has only each receiver's own switch.
Replication replication_of(const Analysis& analysis, const Scope& scope, std::vector<StreamId> streams);
// Of one sender if it has all the faults or, without any, most of the messages. Else of all.
Replication replication_of(const Analysis& analysis, const Scope& scope);

}  // namespace mcscope::analyzer
