#include "analyzer/align/file_series.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <set>

#include "analyzer/align/file_names.hpp"
#include "analyzer/align/shared_frames.hpp"

namespace mcscope::analyzer {
namespace {

struct CaptureFile {
  const FileDigester* file = nullptr;
  std::string file_name;
  FileName given;
  std::filesystem::path folder;
  std::string name;   // of its series
  size_t series = 0;  // the index of one of that series' files
  std::vector<NamedDigest*> recordings;
  std::vector<const Digest*> digests;
  Interval span{kForever, kAlways};
  uint64_t packets = 0;

  Duration length() const { return span.to - span.from; }
};

using FileSeries = std::vector<CaptureFile*>;

// How much the files' names say.
enum class NameHint : uint8_t {
  same_name,  // h2.pcap, h2.pcap.gz, h2.pcap1
  stamp,      // h2-1400, h2-1401
  word,       // h2-a, h2-b, h2 (1)
  digit,      // trace, trace1
};

bool any_pair(const CaptureFile& a, const CaptureFile& b,
              const std::function<bool(const Digest&, const Digest&)>& test) {
  return std::ranges::any_of(a.digests, [&](const Digest* first) {
    return std::ranges::any_of(b.digests, [&](const Digest* second) {
      return (first->interface_name == second->interface_name || a.digests.size() + b.digests.size() == 2) &&
             test(*first, *second);
    });
  });
}

// Whether what `later` has of the time of `earlier` are the very same frames.
bool continues_with_overlap(const CaptureFile& earlier, const CaptureFile& later) {
  return any_pair(earlier, later, [](const Digest& whole, const Digest& part) {
    return holds_frames(whole, part, {.before = whole.frames.to + 1});
  });
}

// Whether `inner` is a cut of `outer`, and not another capture with gaps.
bool lacks_nothing_of(const CaptureFile& outer, const CaptureFile& inner) {
  return any_pair(outer, inner, [](const Digest& whole, const Digest& cut) {
    return holds_frames(cut, whole, {.from = cut.frames.from + 1, .before = cut.frames.to}) ||
           message_count(cut) <= 2;
  });
}

bool sent_by_different_hosts(const Digest& a, const Digest& b) {
  const auto in_b = [&](const auto& sender) { return b.outgoing.contains(sender.first); };
  return !a.outgoing.empty() && !b.outgoing.empty() && std::ranges::none_of(a.outgoing, in_b);
}

enum class Succession : uint8_t { impossible, possible, shown };

// `later` starts no sooner.
Succession link_between(const CaptureFile& earlier, const CaptureFile& later, NameHint hint,
                        const std::string& name) {
  if (earlier.series == later.series) return Succession::possible;
  if (hint != NameHint::same_name && any_pair(earlier, later, sent_by_different_hosts))
    return Succession::impossible;
  const Duration overlap = earlier.span.to - later.span.from;
  if (overlap >= 0 && continues_with_overlap(earlier, later)) {
    if (earlier.span.from < later.span.from && earlier.span.to < later.span.to) return Succession::shown;
    // Taps on one clock may stamp alike, so a file within another needs the name of a copy too.
    const bool bare = earlier.name == name || later.name == name;
    const bool copy = hint <= NameHint::stamp || (hint == NameHint::word && earlier.packets == later.packets);
    if (bare && copy) return Succession::shown;
    // A short part may lie within its neighbour's overlap, if the other files show that they are a series.
    return hint == NameHint::stamp && lacks_nothing_of(earlier, later) ? Succession::possible
                                                                       : Succession::impossible;
  }
  const Duration shorter = std::min(earlier.length(), later.length());
  if (overlap > shorter / 10) return Succession::impossible;
  const bool seamless = -overlap <= std::max(earlier.length(), later.length());
  // rx-a and rx-b may be a host and its standby; h2-a and h2-b have their host's number already.
  const bool suggests_parts =
      hint != NameHint::word || earlier.name == name || std::isdigit(static_cast<uint8_t>(name.back())) != 0;
  const bool goes_on =
      any_pair(earlier, later, share_a_stream) ||
      (hint == NameHint::stamp && earlier.digests[0]->streams.empty() && later.digests[0]->streams.empty());
  return goes_on && suggests_parts && (seamless || hint == NameHint::stamp) ? Succession::shown
                                                                            : Succession::possible;
}

bool numbered_by_dumpcap(const FileSeries& files) {
  std::map<uint64_t, uint64_t> packets_by_part;
  return std::ranges::all_of(files, [&](const CaptureFile* file) {
    return file->given.dumpcap &&
           packets_by_part.try_emplace(file->given.part.value_or(0), file->packets).first->second ==
               file->packets;
  });
}

// Whether other captures show a second run of the sender's, and none of these files does by itself.
bool restarted_at_seam(const FileSeries& files, const std::string& name,
                       const std::vector<CaptureFile>& all) {
  std::map<std::pair<std::filesystem::path, std::string>, std::vector<const Digest*>> others;
  for (const CaptureFile& file : all)
    std::ranges::copy(file.digests, std::back_inserter(others[{file.folder, without_stamp(file.name)}]));
  others.erase({files[0]->folder, name});
  return std::ranges::any_of(others, [](const auto& other) { return has_second_run(other.second); }) &&
         std::ranges::none_of(files, [](const CaptureFile* file) { return has_second_run(file->digests); });
}

// `all` are the files of every series.
bool is_one_capture(FileSeries files, NameHint hint, const std::string& name,
                    const std::vector<CaptureFile>& all) {
  const size_t empty =
      std::erase_if(files, [](const CaptureFile* file) { return file->span.to < file->span.from; });
  // An empty file may be that of the host which got nothing.
  if (empty > 0 && hint > NameHint::stamp) return false;
  std::ranges::stable_sort(
      files, {}, [](const CaptureFile* file) { return std::pair(file->span.from / 1000, ~file->packets); });
  bool shown = hint == NameHint::same_name;
  bool overlapping = true;  // each has the very frames of the one before, so they are on one clock
  bool abutting = true;
  bool repeating = true;               // each has the messages of the one before, at other times
  const CaptureFile* reach = nullptr;  // the one that ends last so far
  for (const CaptureFile* file : files) {
    if (reach != nullptr) {
      const Succession link = link_between(*reach, *file, hint, name);
      if (link == Succession::impossible) return false;
      if (link == Succession::possible && hint > NameHint::stamp && reach->series != file->series)
        return false;
      shown = shown || link == Succession::shown;
      overlapping = overlapping && link == Succession::shown && file->span.from <= reach->span.to &&
                    continues_with_overlap(*reach, *file);
      const Duration gap = file->span.from - reach->span.to;
      abutting = abutting && gap <= std::max(10 * kMillisecond, reach->length() / 10) &&
                 (gap > 0 || continues_with_overlap(*reach, *file));
      repeating = repeating && hint == NameHint::stamp && share_most_messages(reach->digests, file->digests);
    }
    if (reach == nullptr || file->span.to > reach->span.to) reach = file;
  }
  if ((hint == NameHint::same_name && numbered_by_dumpcap(files)) || (shown && overlapping)) return true;
  // Files in a row that are named by date and time are one host's, even if messages come again in them. But
  // where each just repeats the last, they are hosts whose clocks differ, unless another capture shows that
  // the sender started over.
  constexpr size_t kDateAndHour = 11;
  const auto is_dated = [&](const CaptureFile* file) {
    return file->name.size() >= name.size() + kDateAndHour;
  };
  if (shown && hint == NameHint::stamp && (files.size() > 2 || abutting) &&
      std::ranges::all_of(files, is_dated) && (!repeating || restarted_at_seam(files, name, all)))
    return true;
  // Hosts whose clocks differ do not overlap in time, but they saw the same messages.
  std::map<size_t, std::vector<const Digest*>> witnesses;
  for (const CaptureFile* file : files)
    std::ranges::copy(file->digests, std::back_inserter(witnesses[file->series]));
  SharedMessages messages;
  return shown &&
         std::ranges::none_of(witnesses, [&](const auto& witness) { return messages.add(witness.second); });
}

class SeriesFinder {
 public:
  SeriesFinder(const std::vector<NamedDigest*>& recordings, const Options& options) {
    for (NamedDigest* recording : recordings) {
      if (files_.empty() || files_.back().file != recording->file)
        add_file(*recording->file, recording->path);
      CaptureFile& file = files_.back();
      file.recordings.push_back(recording);
      file.digests.push_back(recording->digest);
      file.span = file.span.with(recording->digest->frames);
    }
    for (const auto& expectation : options.expectations)
      mentioned_.insert(expectation.points.begin(), expectation.points.end());
    for (const auto& address : options.addresses) mentioned_.insert(address.point);
  }

  void run() {
    find_unpacked_copies();
    join(NameHint::same_name, [](const CaptureFile& file) { return file.name; });
    join(NameHint::stamp, [](const CaptureFile& file) { return without_stamp(file.name); });
    std::set<std::pair<std::filesystem::path, std::string>> names;
    for (const CaptureFile& file : files_) names.emplace(file.folder, file.name);
    std::set<std::pair<std::filesystem::path, std::string>> shortened;
    for (const auto& [folder, name] : names) {
      if (without_last_word(name) != name) shortened.emplace(folder, without_last_word(name));
    }
    join(NameHint::word, [&](const CaptureFile& file) {
      return shortened.contains({file.folder, file.name}) ? file.name : without_last_word(file.name);
    });
    join(NameHint::digit, [&](const CaptureFile& file) {
      std::string shortest = file.name;
      for (std::string name = file.name;
           name.size() > 1 && std::isdigit(static_cast<uint8_t>(name.back())) != 0;) {
        name.pop_back();
        if (names.contains({file.folder, name})) shortest = name;
      }
      return shortest;
    });

    std::map<size_t, FileSeries> all;
    for (CaptureFile& file : files_) all[file.series].push_back(&file);
    tell_apart_in_folders(all);
    tell_folders_apart(all);
    for (const auto& [id, series] : all) name_recordings(series);
  }

 private:
  void add_file(const FileDigester& file, const std::string& path) {
    const FileName given(path);
    files_.push_back({.file = &file,
                      .file_name = std::filesystem::path(path).filename(),
                      .given = given,
                      .folder = std::filesystem::absolute(path).lexically_normal().parent_path(),
                      .name = given.stem,
                      .series = files_.size(),
                      .packets = file.summary().packets});
  }

  // An archive often lies beside what was unpacked from it.
  void find_unpacked_copies() {
    std::multimap<std::pair<std::string, uint64_t>, const CaptureFile*> loose;
    for (const CaptureFile& file : files_) {
      if (!file.file->file().archive) loose.insert({{file.file_name, file.packets}, &file});
    }
    for (CaptureFile& file : files_) {
      if (!file.file->file().archive) continue;
      for (auto [twin, end] = loose.equal_range({file.file_name, file.packets}); twin != end; ++twin) {
        if (file.packets == 0 || continues_with_overlap(*twin->second, file))
          file.folder = twin->second->folder;
      }
    }
  }

  void join(NameHint hint, const std::function<std::string(const CaptureFile&)>& name_of) {
    std::map<std::pair<std::filesystem::path, std::string>, FileSeries> proposed;
    for (CaptureFile& file : files_)
      proposed[{file.folder, mentioned_.contains(file.name) ? file.name : name_of(file)}].push_back(&file);
    for (const auto& [key, files] : proposed) {
      const std::string& name = key.second;
      const size_t first = files[0]->series;
      if (std::ranges::all_of(files, [&](const CaptureFile* file) { return file->series == first; }))
        continue;
      if ((name.empty() && hint > NameHint::stamp) || !is_one_capture(files, hint, name, files_)) continue;
      for (CaptureFile* file : files) {
        file->series = first;
        file->name = name.empty() ? key.first.filename().string() : name;
      }
    }
  }

  // Each series takes the shortest of its names that no other in its folder has.
  static void tell_apart_in_folders(const std::map<size_t, FileSeries>& all) {
    const auto names_of = [](const CaptureFile& file) {
      const bool known_ending = file.name != file.file_name;
      return std::array{known_ending ? file.name : without_last_ending(file.name), file.name, file.file_name};
    };
    std::array<std::map<std::pair<std::filesystem::path, std::string>, size_t>, 2> uses;
    for (const auto& [id, series] : all) {
      for (size_t level = 0; level < uses.size(); ++level)
        ++uses[level][{series[0]->folder, names_of(*series[0])[level]}];
    }
    for (const auto& [id, series] : all) {
      const auto names = names_of(*series[0]);
      size_t level = 0;
      while (level < uses.size() && uses[level][{series[0]->folder, names[level]}] > 1) ++level;
      series[0]->name = names[level];
    }
  }

  // Equal names in different folders gain as much of their folders' names as tells them apart.
  static void tell_folders_apart(const std::map<size_t, FileSeries>& all) {
    std::map<std::string, FileSeries> by_name;
    for (const auto& [id, series] : all) by_name[series[0]->name].push_back(series[0]);
    for (const auto& [name, files] : by_name) {
      std::set<std::string> names = {name};
      for (bool deeper = true; deeper && names.size() < files.size();) {
        names.clear();
        deeper = false;
        for (CaptureFile* file : files) {
          deeper = deeper || file->folder.has_relative_path();
          file->name = file->folder.filename() / file->name;
          file->folder = file->folder.parent_path();
          names.insert(file->name);
        }
      }
    }
  }

  // Each busy interface is a point. A card's ports are so only if they saw the same messages: otherwise they
  // are the two directions of one cable.
  static bool has_several_points(const CaptureFile* file) {
    SharedMessages messages;
    if (file->file->has_card_ports())
      return std::ranges::any_of(file->digests,
                                 [&](const Digest* port) { return messages.add({port}, true); });
    return std::ranges::count_if(file->digests, &Digest::carries_rdma) > 1;
  }

  static void name_recordings(const FileSeries& series) {
    const bool several = std::ranges::any_of(series, has_several_points);
    for (const CaptureFile* file : series) {
      for (NamedDigest* recording : file->recordings) {
        recording->point = series[0]->name + (several ? ":" + recording->digest->interface_name : "");
      }
    }
  }

  std::vector<CaptureFile> files_;
  std::set<std::string> mentioned_;
};

}  // namespace

void name_by_files(const std::vector<NamedDigest*>& recordings, const Options& options) {
  SeriesFinder(recordings, options).run();
}

}  // namespace mcscope::analyzer
