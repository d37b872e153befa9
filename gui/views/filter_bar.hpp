// The controls of the filter that all views share.
#pragma once

#include <QWidget>

#include "gui/models/session.hpp"

namespace mcscope::gui {

// Its focus goes to the group.
QWidget* make_filter_bar(Session& session);

}  // namespace mcscope::gui
