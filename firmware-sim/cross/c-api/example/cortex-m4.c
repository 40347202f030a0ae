/* Start-up and puts for a Cortex-M4 under a debugger or emulator, which also zeroes RAM. */
#include <stdint.h>

enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

int main(void);
extern char stack_top[];

static void semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

int puts(const char *line) {
    semihost(WRITE_TEXT, (uintptr_t)line);
    semihost(WRITE_TEXT, (uintptr_t)"\n");
    return 0;
}

static void fault(void) { semihost(EXIT, FAILURE); }

void reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* CPACR: floating point on */
    __asm__ volatile("dsb\n isb");
    semihost(EXIT, main() == 0 ? SUCCESS : FAILURE);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, reset, fault, fault};
