// What the subnet administrator says: groups, members and paths.
#pragma once

#include "capture/snapshot/subnet.hpp"

namespace mcscope::capture {

class Directory {
 public:
  Directory(MadClient& client, const SnapshotOptions& options, const Subnet& subnet, Recorder& recorder,
            std::vector<std::string>& notes)
      : client_(client), options_(options), subnet_(subnet), recorder_(recorder), notes_(notes) {}

  // In this order.
  Listing read_groups();
  Listing read_members();
  Listing read_paths();

  // What shows that no subnet manager serves joins; empty if one does.
  const std::string& sm_absence() const { return sm_absence_; }
  const std::map<Gid, uint16_t>& mlids() const { return mlids_; }
  // Partitions that other ports are in and ours is not.
  std::set<uint16_t> hidden_partitions() const;

 private:
  struct Wanted {
    std::optional<Gid> mgid;
    std::optional<Gid> port;
    std::optional<uint16_t> mlid;
    std::optional<uint8_t> join_state;
    uint64_t key = 0;
  };

  // The table of all groups, with the key if the SA ignores the question without it.
  SaTable ask_for_groups();
  // Asks for MCMemberRecords and notes what they say.
  SaTable ask(const Wanted& wanted);
  // The groups that match; if the answer is cut, those of `candidates` that do. Throws Unanswered.
  std::set<Gid> matching(Wanted wanted, const std::set<Gid>& candidates);
  void deduce_states(const Gid& port, std::set<Gid> groups);
  Listing read_members_by_port(uint64_t key);
  std::set<uint64_t> port_guids(bool& all);
  std::set<uint16_t> own_partitions() const;

  MadClient& client_;
  const SnapshotOptions& options_;
  const Subnet& subnet_;
  Recorder& recorder_;
  std::vector<std::string>& notes_;
  std::map<Gid, uint16_t> mlids_;
  std::set<std::pair<Gid, Gid>> memberships_;
  std::string sm_absence_;
  uint64_t needed_key_ = 0;  // where the SA lists nothing without it
  bool answers_ = false;
  bool all_groups_ = false;
  bool cut_for_port_ = false;
};

}  // namespace mcscope::capture
