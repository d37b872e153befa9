// One message's way from its join to each receiver.
#include <QAbstractItemView>
#include <QComboBox>
#include <QLineEdit>
#include <QPainter>

#include "base/text.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

void draw_stages(QPainter& painter, const QWidget& canvas, const std::vector<Cell>& stages) {
  constexpr double kGap = 26;
  const QPalette& palette = canvas.palette();
  const auto count = static_cast<double>(stages.size());
  QRectF box(0.5, 0.5, (canvas.width() - 1 - kGap * (count - 1)) / std::max(count, 1.0), canvas.height() - 1);
  const int line = canvas.fontMetrics().height();
  for (const Cell& stage : stages) {
    const bool recorded = stage.tone != Tone::plain;
    const bool fault = stage.tone == Tone::bad || stage.tone == Tone::doubled;
    const QColor colour = recorded ? colour_of(stage.tone, palette) : faint(palette);
    painter.setPen(QPen(colour, fault ? 2 : 1, recorded ? Qt::SolidLine : Qt::DashLine));
    painter.setBrush(recorded ? QBrush(blend(colour, palette.color(QPalette::Base), fault ? 0.18 : 0.08))
                              : Qt::NoBrush);
    painter.drawRoundedRect(box.adjusted(1, 1, -1, -1), 6, 6);
    draw_glyph(painter, QRectF(box.left() + 10, box.center().y() - 11, 22, 22), stage.tone, palette);
    const QRectF text(box.left() + (recorded ? 42 : 14), box.center().y() - line, box.width() - 48, line);
    painter.setPen(recorded ? palette.color(QPalette::Text) : faint(palette));
    painter.setFont(scaled(canvas.font(), 1, true));
    painter.drawText(text, qs(stage.text));
    painter.setFont(canvas.font());
    painter.drawText(
        text.translated(0, line),
        canvas.fontMetrics().elidedText(qs(stage.detail), Qt::ElideRight, static_cast<int>(text.width())));
    const QPointF tip(box.right() + kGap * 0.65, box.center().y());
    painter.setPen(QPen(faint(palette), 2));
    if (&stage != &stages.back())
      painter.drawPolyline(QPolygonF({tip + QPointF(-6, -6), tip, tip + QPointF(-6, 6)}));
    box.translate(box.width() + kGap, 0);
  }
}

class JourneyView : public View {
 public:
  explicit JourneyView(const Shell& shell) : View(shell) {
    streams_->setObjectName("journey-stream");
    streams_->setAccessibleName("Stream");
    streams_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    streams_->setMinimumContentsLength(24);
    streams_->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    connect(streams_, &QComboBox::activated, this, [this](int row) {
      const auto stream =
          carry_over({.stream = listed_->streams[row]}, *listed_->analysis, *scene_->analysis).stream;
      if (!stream) return shell_.inform("The inputs no longer hold that stream");
      trace(*stream, {.index = next_fault(*scene_, *stream, std::nullopt, true).value_or(0)}, true);
    });
    number_->setObjectName("journey-number");
    number_->setMaximumWidth(110);
    number_name_->setBuddy(number_);
    connect(number_, &QLineEdit::returnPressed, this, [this] { go_to_number(); });
    stages_canvas_->setFixedHeight(fontMetrics().height() * 2 + 26);
    link(steps_, Page::packets);
    controls_ =
        row_of({streams_, number_name_, number_, button("previous-message", "Previous", [this] { step(-1); }),
                button("next-message", "Next", [this] { step(1); }),
                button("previous-fault", "Previous fault", [this] { step_to_fault(false); }),
                button("next-fault", "Next fault", [this] { step_to_fault(true); })});
    fill(this, column_of({controls_, title_, stages_canvas_, steps_}, steps_));
    setFocusProxy(steps_);
  }

  bool busy() const override { return worker_.busy(); }

 private:
  void show_scene() override {
    worker_.abandon();
    shown_.reset();
    list_streams();
    controls_->setEnabled(!scene_->streams.empty());
    if (scene_->streams.empty()) show_nothing(qs(scene_->no_streams_text()));
  }

  void show_selection() override {
    if (scene_->streams.empty()) return;
    const Selection& chosen = selection();
    const bool listed = chosen.stream && std::ranges::binary_search(scene_->streams, *chosen.stream);
    const StreamId stream = listed ? *chosen.stream : scene_->streams.front();
    if (listed && chosen.message) {
      if (shown_ != std::pair(stream, *chosen.message)) trace(stream, {.index = chosen.message}, false);
    } else if (listed && chosen.frame &&
               scene_->analysis->streams[stream].when.contains(chosen.time.value_or(kAlways))) {
      trace(stream, {.frame = chosen.frame}, false, chosen.time);
    } else if (listed && chosen.time) {
      trace(stream, {.nearest = chosen.time}, false);
    } else {
      trace(stream, {.index = next_fault(*scene_, stream, std::nullopt, true).value_or(0)}, false);
    }
  }

  // An open list keeps still, so it may be of an earlier scene.
  void list_streams() {
    if (streams_->view()->isVisible() || std::exchange(listed_, scene_) == scene_) return;
    QStringList names;
    for (const StreamId stream : scene_->streams) names.append(qs(scene_->stream_text(stream)));
    streams_->clear();
    streams_->addItems(names);
  }

  // With `select`, the message becomes every view's selection. `else_near` serves if `choice` matches
  // nothing.
  void trace(StreamId stream, const analyzer::MessageChoice& choice, bool select,
             std::optional<Time> else_near = {}) {
    worker_.abandon();
    worker_.run([=, this, scene = scene_](const Worker::Cancel&) {
      // The nearest message that is still kept would be another one.
      const auto is_kept = [&](std::optional<Time> time) {
        return time.value_or(kForever) >= scene->analysis->watermark;
      };
      std::vector<analyzer::Journey> journeys;
      if (is_kept(choice.nearest)) journeys = analyzer::trace(*scene->analysis, stream, choice);
      if (journeys.empty() && else_near && is_kept(else_near))
        journeys = analyzer::trace(*scene->analysis, stream, {.nearest = else_near});
      return [this, journeys, select] {
        if (journeys.empty() && scene_->analysis->watermark != kAlways)
          return show_nothing(qs(scene_->forgotten_text()));
        if (journeys.empty()) return shell_.inform("No capture holds that message of this stream");
        show_journey(journeys.front());
        if (journeys.size() > 1)
          shell_.inform("The sender restarted and used this number again; this is its first use");
        const auto& message = journeys.front().message;
        const StreamId traced = journeys.front().stream;
        if (select)
          choose({.group = scene_->analysis->streams[traced].mgid,
                  .stream = traced,
                  .message = message.index,
                  .time = message.time});
      };
    });
  }

  void show_journey(const analyzer::Journey& journey) {
    const analyzer::Stream& stream = scene_->analysis->streams[journey.stream];
    const analyzer::MessageRecord& message = journey.message;
    shown_ = {journey.stream, message.index};
    list_streams();
    if (listed_ == scene_)
      streams_->setCurrentIndex(
          static_cast<int>(std::ranges::find(scene_->streams, journey.stream) - scene_->streams.begin()));
    number_name_->setText(!message.number                                ? "&Message"
                          : stream.numbering == analyzer::Numbering::psn ? "&PSN"
                                                                         : "&Sequence");
    if (!number_->isModified()) number_->setText(QString::number(message.number.value_or(message.index + 1)));
    title_->setText(qs("Message " + grouped(message.index + 1) + " of " + grouped(stream.sent) + ": " +
                       counted(message.length, "byte") + ", at " + scene_->time_text(message.time)));
    stages_ = journey_stages(journey);
    stages_canvas_->show();
    stages_canvas_->update();
    const analyzer::Journey rows = folded(*scene_, journey);
    steps_->set_table(journey_table(scene_, rows));
    const auto fault = std::ranges::find_if(rows.steps, [](const auto& each) {
      return tone_of(each.state) == Tone::bad || tone_of(each.state) == Tone::doubled;
    });
    if (fault != rows.steps.end()) steps_->point_at(static_cast<int>(fault - rows.steps.begin()));
  }

  void show_nothing(const QString& why) {
    title_->clear();
    number_->clear();
    stages_canvas_->hide();
    steps_->set_table({}, why);
  }

  void go_to_number() {
    const auto number = parse_number(trim(number_->text().toStdString()));
    if (!shown_ || !number) return shell_.inform("Give a whole number");
    number_->setModified(false);
    const bool numbered = scene_->analysis->streams[shown_->first].numbering != analyzer::Numbering::content;
    trace(
        shown_->first,
        numbered ? analyzer::MessageChoice{.number = number} : analyzer::MessageChoice{.index = *number - 1},
        true);
  }

  void step(int by) {
    if (shown_ && shown_->second + by < scene_->analysis->streams[shown_->first].sent) {
      trace(shown_->first, {.index = shown_->second + by}, true);
    }
  }

  void step_to_fault(bool forward) {
    if (!shown_) return;
    const auto message = next_fault(*scene_, shown_->first, shown_->second, forward);
    if (!message)
      return shell_.inform(forward ? "This stream has no later fault" : "This stream has no earlier fault");
    trace(shown_->first, {.index = message}, true);
  }

  QComboBox* streams_ = new QComboBox;
  ScenePtr listed_ = empty_scene();
  QLabel* number_name_ = label("PSN");
  QLineEdit* number_ = new QLineEdit;
  QWidget* controls_ = nullptr;
  QLabel* title_ = label({}, 1.1, true);
  std::vector<Cell> stages_;
  Canvas* stages_canvas_ =
      new Canvas([this](QPainter& painter, const QWidget& canvas) { draw_stages(painter, canvas, stages_); });
  ListView* steps_ = new ListView("steps");
  std::optional<std::pair<StreamId, uint64_t>> shown_;
  Worker worker_{[this](const std::string& problem) { show_nothing(qs(problem)); }};
};

}  // namespace

View* make_journey_view(const Shell& shell) { return new JourneyView(shell); }

}  // namespace mcscope::gui
