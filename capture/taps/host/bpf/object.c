// Carries the compiled probes inside the module.
__asm__(
    ".section .rodata\n"
    ".balign 8\n"
    ".globl mcscope_probes_start, mcscope_probes_end\n"
    ".hidden mcscope_probes_start, mcscope_probes_end\n"
    "mcscope_probes_start: .incbin \"" PROBES_OBJECT
    "\"\n"
    "mcscope_probes_end:\n"
    ".previous\n");
