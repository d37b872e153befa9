// Carries the compiled probes inside the module.
#define EMBED(name)                                         \
  __asm__(                                                  \
      ".section .rodata\n.balign 8\n"                       \
      ".globl mcscope_" name "_start, mcscope_" name        \
      "_end\n"                                              \
      ".hidden mcscope_" name "_start, mcscope_" name       \
      "_end\n"                                              \
      "mcscope_" name "_start: .incbin \"" OBJECTS "/" name \
      ".bpf.o\"\n"                                          \
      "mcscope_" name "_end:\n.previous\n")

EMBED("probes");
EMBED("sockets");
