#include "samples/verbs/session.hpp"

int main(int argc, char** argv) {
  namespace sample = mcscope::sample;
  return sample::run(sample::parse_options(sample::Role::receiver, argc, argv));
}
