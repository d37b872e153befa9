#pragma once

#include <QWidget>

#include "gui/models/session.hpp"

namespace mcscope::gui {

// The analysis options, asked for in a dialog. `apply` gets only such as are valid.
void ask_for_options(QWidget* parent, const OptionTexts& now,
                     const std::function<void(const OptionTexts&)>& apply);

}  // namespace mcscope::gui
