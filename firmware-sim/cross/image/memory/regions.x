/* The stack lies below everything else in RAM, so that an overflow cannot reach the arena. */
_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_arena_end = ORIGIN(RAM) + LENGTH(RAM);
_model_start = ORIGIN(MODEL);
_model_end = ORIGIN(MODEL) + LENGTH(MODEL);
