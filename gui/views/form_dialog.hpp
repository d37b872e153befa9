// A dialog of fields, which stays open and says why if they are not valid. It deletes itself.
#pragma once

#include <QCheckBox>
#include <QDialog>
#include <QLineEdit>
#include <functional>

class QFormLayout;

namespace mcscope::gui {

class FormDialog : public QDialog {
 public:
  FormDialog(QWidget* parent, const QString& name, const QString& title, const QString& hint);

  QLineEdit* field(const QString& name, const QString& title, const QString& example, const QString& text);
  QCheckBox* tick(const QString& name, const QString& title, bool on);
  // Opens it. OK calls `take`, and closes the dialog unless that throws Error.
  void ask(const std::function<void()>& take);

 private:
  QFormLayout* form_;
};

std::vector<std::string> words_of(const QLineEdit* edit);

}  // namespace mcscope::gui
