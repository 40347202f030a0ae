! Start-up and traps for a LEON3 with eight register windows.
! The loader has placed the data and zeroed the rest.

    .section .start, "ax"
    .macro traps count, handler
    .rept \count
    ba \handler
    mov %wim, %l3
    nop
    nop
    .endr
    .endm

    .global _start, halt, power_down
_start:
    traps 1, reset
    traps 4, halt
    traps 1, window_overflow
    traps 1, window_underflow
    traps 249, halt

reset:
    set _start, %g1
    wr %g1, %tbr
    wr %g0, 2, %wim             ! window 1 is the invalid one
    set 0x0fe0, %g1             ! floating point off, traps on, interrupts masked, window 0
    wr %g1, %psr
    nop
    nop
    nop
    set _stack_start, %fp
    sub %fp, 96, %sp
    call main
    nop

! A trap while traps are off stops the processor.
halt:
    wr %g0, 0x80, %psr
    nop
    nop
    nop
    ta 0

! Sleeps until an interrupt is pending.
power_down:
    wr %g0, %asr19
    retl
    nop

! Stores the oldest window on its stack, and marks it invalid.
window_overflow:
    mov %g1, %l7
    srl %l3, 1, %g1
    sll %l3, 7, %l4
    or %l4, %g1, %g1
    save
    wr %g1, %wim
    std %l0, [%sp]
    std %l2, [%sp + 8]
    std %l4, [%sp + 16]
    std %l6, [%sp + 24]
    std %i0, [%sp + 32]
    std %i2, [%sp + 40]
    std %i4, [%sp + 48]
    std %i6, [%sp + 56]
    restore
    mov %l7, %g1
    jmp %l1
    rett %l2

! Loads the caller's window from its stack, and marks the one beyond invalid.
window_underflow:
    sll %l3, 1, %l4
    srl %l3, 7, %l5
    wr %l4, %l5, %wim
    nop
    nop
    nop
    restore
    restore
    ldd [%sp], %l0
    ldd [%sp + 8], %l2
    ldd [%sp + 16], %l4
    ldd [%sp + 24], %l6
    ldd [%sp + 32], %i0
    ldd [%sp + 40], %i2
    ldd [%sp + 48], %i4
    ldd [%sp + 56], %i6
    save
    save
    jmp %l1
    rett %l2
