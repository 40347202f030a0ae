/* MPS2 with AN386, held to the 1 MiB of flash and 192 KiB of RAM of a common Cortex-M4. */
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 64K
    MODEL : ORIGIN = 0x10000, LENGTH = 960K
    STACK : ORIGIN = 0x20000000, LENGTH = 24K
    RAM   : ORIGIN = 0x20006000, LENGTH = 168K
}
INCLUDE link.x
