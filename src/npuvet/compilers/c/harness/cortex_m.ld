/* Flash holds all that is constant. RAM holds, from the bottom: stack, variables, heap.
   The host defines the sizes, and judges whether it all fits: so no region has a limit here. */
ENTRY(npuvet_reset)

SECTIONS {
  .vectors npuvet_flash_start : {
    KEEP(*(.npuvet_vectors))
    /* Where flash starts at 0, its first kilobyte is closed, so that a null pointer faults. */
    . = npuvet_flash_start == 0 ? 1024 : .;
  }
  .constructors : ALIGN(4) {
    npuvet_constructors_start = .;
    KEEP(*(.preinit_array SORT(.init_array.*) .init_array))
    npuvet_constructors_end = .;
  }
  .ARM.exidx : { *(.ARM.exidx*) }
  /* By flags and not by name, since generators name sections freely. */
  .text : { INPUT_SECTION_FLAGS(SHF_ALLOC & !SHF_WRITE) *(*) }
  npuvet_data_source = ALIGN(4);

  npuvet_stack_end = npuvet_stack_start + npuvet_stack_bytes;
  .bss npuvet_stack_end (NOLOAD) : {
    . += 256;
    npuvet_handler_stack_end = .;
    npuvet_bss_start = .;
    *(.bss .bss.* COMMON .noinit *.nn_data_act)
    npuvet_bss_end = .;
  }
  .data : AT(npuvet_data_source) {
    INPUT_SECTION_FLAGS(SHF_ALLOC & SHF_WRITE) *(*)
  }
  npuvet_data_start = ADDR(.data);
  npuvet_data_end = ADDR(.data) + SIZEOF(.data);
  npuvet_heap_start = ALIGN(npuvet_data_end, 8);
  npuvet_flash_end = npuvet_data_source + SIZEOF(.data);
}
