/* Feeds patches pixel by pixel, as often as their bright sources need, and prints the digest of the
 * output. Build it with -DMODEL='"NET.sieve"' -DINPUT='"X.npy"', both with channels last. */
#include "../skysieve.h"
#include "report.h"

/* The array has a header of 128 bytes. */
__asm__(".section .rodata\n"
        ".balign 4\n input: .incbin \"" INPUT "\", 128\n input_end:\n"
        "model: .incbin \"" MODEL "\"\n model_end: .text");
extern const float input[], input_end[];
extern const uint8_t model[], model_end[];

static uint8_t state[STATE_BYTES], arena[64 * 1024];
static float output[16 * 1024], place[64];

int main(void) {
    Skysieve *engine;
    SkysieveInfo info;
    REQUIRE(skysieve_load(model, model_end - model, state, sizeof state, &engine, &info) == SKYSIEVE_STATUS_OK);
    REQUIRE(skysieve_start(engine, arena, sizeof arena) == SKYSIEVE_STATUS_OK);
    size_t pixels = (size_t)info.input.height * info.input.width, inputs = info.input.channels;
    size_t outputs = info.output.channels, values = (size_t)info.output.height * info.output.width * outputs;
    size_t patches = (input_end - input) / (pixels * inputs), later_passes = 0;
    REQUIRE(!info.input.channels_first && !info.output.channels_first);
    REQUIRE(patches * values <= COUNT(output) && outputs <= COUNT(place));

    for (size_t patch = 0; patch < patches; patch++) {
        const float *from = input + patch * pixels * inputs;
        REQUIRE(skysieve_survey(engine, from, pixels) == SKYSIEVE_STATUS_OK);
        for (bool first = true; first || skysieve_again(engine); later_passes += !first, first = false) {
            float *to = output + patch * values;
            size_t taken = 0;
            SkysieveFed fed;
            do {
                REQUIRE(skysieve_feed(engine, from + taken * inputs, taken < pixels, place, 1, &fed) == SKYSIEVE_STATUS_OK);
                taken += fed.taken;
                /* A place keeps its first outputs that are not NaN. */
                for (size_t channel = 0; channel < fed.given * outputs; channel++, to++)
                    if (first || *to != *to) *to = place[channel];
            } while (fed.samples == 0);
        }
    }
    REQUIRE(later_passes > 0);
    print_digest(skysieve_digest(output, patches * values));
    return 0;
}
