/* What the examples with streams and passes share. Of the C library they need only puts. */
#include <stdint.h>

int puts(const char *line);

#if __STDC_HOSTED__
#define STATE_BYTES SKYSIEVE_STATE_BYTES_HOSTED
#else
#define STATE_BYTES SKYSIEVE_STATE_BYTES_BARE
#endif
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(claim) if (!(claim)) { puts("failed: " #claim); return 1; }

static void print_digest(uint64_t digest) {
    static char text[17];
    for (int digit = 0; digit < 16; digit++, digest <<= 4) text[digit] = "0123456789abcdef"[digest >> 60];
    puts(text);
}
