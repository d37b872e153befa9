#include "gui/views/options_dialog.hpp"

#include "gui/views/form_dialog.hpp"

namespace mcscope::gui {

void ask_for_options(QWidget* parent, const OptionTexts& now,
                     const std::function<void(const OptionTexts&)>& apply) {
  auto* form = new FormDialog(parent, "options", "Analysis options",
                              "What you know and the captures may not. Separate several values with spaces.");
  const auto field = [&](const char* name, const char* title, const char* example,
                         const std::vector<std::string>& words) {
    QStringList texts;
    for (const std::string& word : words) texts.append(qs(word));
    return form->field(name, title, example, texts.join(' '));
  };
  QLineEdit* addresses =
      field("address", "Points' &addresses", "POINT=IP|MAC|GID, such as h2=10.0.0.2", now.addresses);
  QLineEdit* expected =
      field("expect", "&Expected receivers", "GROUP=POINTS, such as 239.1.1.1=h2,h3", now.expectations);
  QLineEdit* lossless = field("lossless-priority", "&Lossless priorities", "0 to 7", now.lossless_priorities);
  QLineEdit* sequence = field("sequence", "&Sequence number in the payload",
                              "[GROUP[:PORT]=]SPEC, such as 239.1.1.1=8:4:le", {now.sequence});
  QLineEdit* lines = field("lines", "A and &B lines", "A,B, such as 239.1.1.1,239.2.1.1", now.lines);
  QCheckBox* contiguous = form->tick(
      "assume-contiguous", "Senders send to one group only, so a &PSN gap is loss", now.assume_contiguous);
  QCheckBox* same_clock =
      form->tick("same-clock", "Captures that share no message have synchronised &clocks", now.same_clock);
  form->ask([=] {
    const OptionTexts texts{.groups = now.groups,
                            .expectations = words_of(expected),
                            .addresses = words_of(addresses),
                            .lossless_priorities = words_of(lossless),
                            .sequence = sequence->text().trimmed().toStdString(),
                            .lines = words_of(lines),
                            .assume_contiguous = contiguous->isChecked(),
                            .same_clock = same_clock->isChecked()};
    texts.parse();
    apply(texts);
  });
}

}  // namespace mcscope::gui
