mcscope_unit_test(anonymize mcscope_analyzer)
target_sources(anonymize-test PRIVATE ../everyday/scene.cpp ../everyday/spoiling.cpp ../everyday/filing.cpp
  ../ledger/random_fabric.cpp)
