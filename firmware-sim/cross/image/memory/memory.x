/* Read by the link.x of cortex-m-rt, which lays out the sections. */
INCLUDE regions.x
_arena_start = __sheap;
