#include "gui/views/form_dialog.hpp"

#include <QDialogButtonBox>
#include <QFormLayout>

#include "gui/views/widgets.hpp"

namespace mcscope::gui {

FormDialog::FormDialog(QWidget* parent, const QString& name, const QString& title, const QString& hint)
    : QDialog(parent), form_(new QFormLayout(this)) {
  setObjectName(name);
  setWindowTitle(title);
  setAttribute(Qt::WA_DeleteOnClose);
  setMinimumWidth(640);
  form_->addRow(paragraph("hint", hint));
}

QLineEdit* FormDialog::field(const QString& name, const QString& title, const QString& example,
                             const QString& text) {
  auto* edit = new QLineEdit(text);
  edit->setObjectName(name);
  edit->setPlaceholderText(example);
  form_->addRow(title, edit);
  return edit;
}

QCheckBox* FormDialog::tick(const QString& name, const QString& title, bool on) {
  auto* box = new QCheckBox(title);
  box->setObjectName(name);
  box->setChecked(on);
  form_->addRow(box);
  return box;
}

void FormDialog::ask(const std::function<void()>& take) {
  auto* problem = new Banner(objectName() + "-problem");
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
  form_->addRow(problem);
  form_->addRow(buttons);
  connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
  connect(buttons, &QDialogButtonBox::accepted, this, [this, problem, take] {
    try {
      take();
    } catch (const Error& error) {
      return problem->say(Tone::bad, qs(error.what()));
    }
    accept();
  });
  open();
}

std::vector<std::string> words_of(const QLineEdit* edit) {
  std::vector<std::string> words;
  for (const QString& word : edit->text().split(' ', Qt::SkipEmptyParts)) words.push_back(word.toStdString());
  return words;
}

}  // namespace mcscope::gui
