#pragma once

#include <QtCore/qtestsupport_core.h>
#include <QDeadlineTimer>
#include <functional>

#include "tests/support/frames.hpp"

namespace mcscope::gui {

constexpr Time kStart = 1'700'000'000 * kSecond;

inline bool eventually(const std::function<bool()>& condition) { return QTest::qWaitFor(condition, 60'000); }

// A host's capture of one stream that has a message every millisecond. `copies` says how often each is there.
inline std::string save_stream(const std::filesystem::path& path, uint32_t messages,
                               const std::function<int(uint32_t psn)>& copies = nullptr) {
  test::CaptureBuilder capture;
  for (uint32_t psn = 0; psn < messages; ++psn) {
    for (int copy = 0; copy < (copies ? copies(psn) : 1); ++copy) {
      capture.add(kStart + psn * kMillisecond + copy * kMicrosecond,
                  test::Send{.psn = psn, .payload = test::numbered_payload(psn)});
    }
  }
  return capture.save(path);
}

// Of 1,000 messages, h2 lacks PSNs 300 to 304 and has 700 twice.
inline std::string save_faulty_pair(const test::ScratchFolder& folder) {
  save_stream(folder / "h1.pcapng", 1000);
  save_stream(folder / "h2.pcapng", 1000, [](uint32_t psn) {
    return psn >= 300 && psn < 305 ? 0 : psn == 700 ? 2 : 1;
  });
  return folder.path();
}

// Of 100 messages, n10 to n39 lack three, n16 to n21 two more, and n56 two others. n69's capture ends
// halfway.
inline std::string save_cluster(const test::ScratchFolder& folder) {
  for (uint32_t host = 10; host < 70; ++host) {
    save_stream(folder / ("n" + std::to_string(host) + ".pcapng"), host == 69 ? 50 : 100,
                [host](uint32_t psn) {
                  return !((host < 40 && (psn == 20 || psn == 41 || psn == 63)) ||
                           (host >= 16 && host < 22 && (psn == 30 || psn == 52)) ||
                           (host == 56 && (psn == 70 || psn == 71)));
                });
  }
  return folder.path();
}

}  // namespace mcscope::gui
