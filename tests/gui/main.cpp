#include <gtest/gtest.h>

#include <QApplication>

#include "tests/support/frames.hpp"

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  const mcscope::test::ScratchFolder home;
  for (const char* variable : {"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"})
    qputenv(variable, home.path().c_str());
  QApplication::setAttribute(Qt::AA_DontUseNativeDialogs);
  const QApplication application(count, arguments);
  QApplication::setOrganizationName("mcscope");
  return RUN_ALL_TESTS();
}
