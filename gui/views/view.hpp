// What all views share, and how the window makes them.
#pragma once

#include "gui/views/widgets.hpp"

namespace mcscope::gui {

enum class Page : uint8_t { findings, delivery, timeline, journey, fabric, priority, packets };

constexpr const char* kNoPackets =
    "A digest holds no packets. \"mcscope collect\" records them, and \"mcscope watch --save\" keeps those "
    "around each incident.";

// What a view may ask of its window.
struct Shell {
  Session& session;
  std::function<void(Page)> go;
  std::function<void(const QString&)> inform;
  std::function<void(const QString&)> complain;
  std::function<void()> export_evidence;
};

// Follows the session while it is visible. While hidden it shows the empty scene, and so holds no memory.
class View : public QWidget {
 public:
  explicit View(const Shell& shell);
  // Whether it still waits for a worker.
  virtual bool busy() const { return false; }

 protected:
  virtual void show_scene() = 0;
  virtual void show_selection() = 0;
  // Called when other inputs are opened.
  virtual void forget() {}

  const Selection& selection() const { return shell_.session.selection(); }
  // For what the user chose in this view: its own show_selection() is not called.
  void choose(const Selection& chosen);
  // The list's current row is the selection, and activating it goes to a page.
  void link(ListView* list, Page page);
  void copy(const std::string& display_filter) const;
  void showEvent(QShowEvent* event) override;

  Shell shell_;
  ScenePtr scene_ = empty_scene();

 private:
  void follow();

  bool following_ = false;
};

View* make_findings_view(const Shell& shell);
// The tree and the heat map, for use inside another view.
View* make_replication_view(const Shell& shell);
View* make_delivery_view(const Shell& shell);
// Without `events` it is the lanes alone, for use inside another view.
View* make_timeline_view(const Shell& shell, bool events);
View* make_journey_view(const Shell& shell);
View* make_fabric_view(const Shell& shell);
View* make_priority_view(const Shell& shell);
View* make_packets_view(const Shell& shell);

}  // namespace mcscope::gui
