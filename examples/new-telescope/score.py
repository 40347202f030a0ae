"""Compares what `run` made with the simulated synchrotron, in the current folder."""

import healpy
import numpy as np

truth = healpy.ma(healpy.read_map("sky/truth_synchrotron.fits", field=(0, 1)))
errors = []
for file in "sky/map_smth_11.fits", "synchrotron.fits":
    found = healpy.ma(healpy.read_map(file, field=(0, 1)))
    errors.append(np.sqrt(np.mean((found - truth) ** 2)))
    print(f"{file}: {errors[-1]:.1f} µK rms from the true synchrotron")
assert errors[1] < errors[0], "the network is no better than the 11 GHz map alone"
