#pragma once

#include <QWidget>

#include "gui/models/session.hpp"

namespace mcscope::gui {

// Asks which hosts to watch, and remembers the answer. `start` gets only a request that is valid.
void ask_for_hosts(QWidget* parent, const OptionTexts& options,
                   const std::function<void(const Request&)>& start);

}  // namespace mcscope::gui
