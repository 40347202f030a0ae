/* Sections for a board whose loader places the whole program in RAM. */
ENTRY(_start)
SECTIONS {
    .text : { KEEP(*(.start)) *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > FLASH
    .data : { *(.data .data.* .sdata .sdata.*) } > RAM
    .bss : { *(.bss .bss.* .sbss .sbss.*) . = ALIGN(8); _arena_start = .; } > RAM
    /DISCARD/ : { *(.eh_frame) }
}
INCLUDE regions.x
