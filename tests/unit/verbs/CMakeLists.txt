if(MCSCOPE_VERBS)
  mcscope_unit_test(verbs mcscope_verbs_double mcscope_verbs)
endif()
