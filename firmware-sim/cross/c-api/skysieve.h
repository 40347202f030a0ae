/* The Skysieve engine. Generated from src/lib.rs by cbindgen: do not edit. */

#ifndef SKYSIEVE_H
#define SKYSIEVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Enough state for `skysieve_load` on bare metal, where a model has at most 32 layers.
#define SKYSIEVE_STATE_BYTES_BARE 3328

// Enough state for `skysieve_load` under an operating system.
#define SKYSIEVE_STATE_BYTES_HOSTED 36864

// How a call ended.
enum SkysieveStatus
#ifdef __cplusplus
  : int32_t
#endif // __cplusplus
 {
  // Success.
  SKYSIEVE_STATUS_OK = 0,
  // The file is not a model, or its checksum fails.
  SKYSIEVE_STATUS_DAMAGED = 1,
  // The model is whole, but of another format version, unsound, or too deep.
  SKYSIEVE_STATUS_UNSUPPORTED = 2,
  // The state or the arena is too small.
  SKYSIEVE_STATUS_NO_ROOM = 3,
  // The model's own test vector gave the wrong digest.
  SKYSIEVE_STATUS_SELF_TEST = 4,
  // A pointer is null, a count is impossible, or a call is out of order.
  SKYSIEVE_STATUS_MISUSE = 5,
};
#ifndef __cplusplus
typedef int32_t SkysieveStatus;
#endif // __cplusplus

// A loaded model. It lives in the caller's state, and only one thread may use it at a time.
typedef struct Skysieve Skysieve;

// The floats of one sample. A per-pixel model has height and width 1.
typedef struct {
  // Rows.
  uint16_t height;
  // Columns.
  uint16_t width;
  // Values in each pixel.
  uint16_t channels;
  // Whether `skysieve_run` has them as `[channel][row][column]`, not `[row][column][channel]`.
  bool channels_first;
} SkysieveShape;

// What a model takes, gives and needs.
typedef struct {
  // One input sample.
  SkysieveShape input;
  // One output sample.
  SkysieveShape output;
  // The least arena: `ram_bytes` of `skysieve inspect`.
  size_t arena_bytes;
  // Whether a patch must go through `skysieve_survey` before `skysieve_feed`.
  bool needs_survey;
} SkysieveInfo;

// What one call of `skysieve_feed` did.
typedef struct {
  // Input pixels used. Offer the rest again.
  size_t taken;
  // Output pixels written.
  size_t given;
  // Samples completed.
  size_t samples;
  // How many of those are missing. The rows already given of a missing patch are void.
  size_t missing;
} SkysieveFed;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Checks a `.sieve` file, describes it in `info`, and sets `engine`.
//
// # Safety
// `file` and `state`, at any alignment, must stay in place and be left alone while `engine` is used.
SkysieveStatus skysieve_load(const uint8_t *file,
                             size_t file_bytes,
                             void *state,
                             size_t state_bytes,
                             Skysieve **engine,
                             SkysieveInfo *info);

// Lends an arena and runs the model's self-test. Any patch in progress is abandoned.
//
// # Safety
// `arena`, at any alignment, must stay in place and be left alone while `engine` is used.
SkysieveStatus skysieve_start(Skysieve *engine, void *arena, size_t arena_bytes);

// Runs whole samples, and sets `missing` to the number withheld, whose outputs are NaN.
//
// # Safety
// `input` and `output` hold that many samples and do not overlap.
SkysieveStatus skysieve_run(Skysieve *engine,
                            const float *input,
                            float *output,
                            size_t samples,
                            size_t *missing);

// Takes a first look at more pixels of the coming patch, as `[pixel][channel]`.
//
// # Safety
// `input` holds that many pixels.
SkysieveStatus skysieve_survey(Skysieve *engine, const float *input, size_t pixels);

// Takes pixels and gives results, both `[pixel][channel]` and row after row, until the input is
// used up, the output is full or a patch ends. After a patch's last input, go on calling with no
// pixels until it counts as a sample.
//
// # Safety
// `input` and `output` hold that many pixels and do not overlap.
SkysieveStatus skysieve_feed(Skysieve *engine,
                             const float *input,
                             size_t input_pixels,
                             float *output,
                             size_t output_pixels,
                             SkysieveFed *fed);

// The digest that `skysieve run` prints for these output values.
//
// # Safety
// `values` holds `count` floats.
uint64_t skysieve_digest(const float *values, size_t count);

#ifdef __cplusplus
} // extern "C"
#endif // __cplusplus

#endif /* SKYSIEVE_H */
