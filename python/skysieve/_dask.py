"""A study's simulations as Dask tasks. Dask runs again those of a worker that dies."""

import functools
import json
import logging
import os
import threading

from distributed import Client, as_completed

from . import _native

LOGGER = logging.getLogger("skysieve")
ONE_THREAD = {"threads": 1}
PREPARING = threading.Lock()


def fill(
    client: Client, study: _native.Study, store: _native.Store, request: str
) -> None:
    """Runs the simulations that `store` lacks, and saves each as soon as it is done."""
    task = functools.partial(simulate, from_anywhere(request), study.fingerprint())
    futures = client.map(task, store.missing(), pure=False)
    try:
        finished = as_completed(futures)  # type: ignore[no-untyped-call]
        for done, future in enumerate(finished, start=1):
            store.save(future.result())
            LOGGER.info("simulations: %d/%d", done, len(futures))
            future.release()
    finally:
        client.cancel(futures)  # type: ignore[no-untyped-call]


def from_anywhere(request: str) -> str:
    """The request with absolute paths, as a worker may start in another folder."""

    def absolute(argument: str) -> str:
        """`[BAND=]FILE[:COLUMN]`. A number or a built-in name stays as it is."""
        band, equals, file = argument.partition("=")
        for prefix, path in ("", argument), (band + equals, file):
            if os.path.isfile(path) or os.path.isfile(path.rpartition(":")[0]):
                return prefix + os.path.abspath(path)
        return argument

    options = json.loads(request)
    for key in options.keys() & {"maps", "mask", "theory", "beam"}:
        options[key] = [absolute(argument) for argument in options[key]]
    for key in options.keys() & {"labels", "instrument"}:
        options[key] = absolute(options[key])
    return json.dumps(options)


def simulate(request: str, fingerprint: str, number: int) -> str:
    with PREPARING:
        study = prepare(request, fingerprint)
    return study.simulate(number, ONE_THREAD)


@functools.lru_cache(maxsize=1)
def prepare(request: str, fingerprint: str) -> _native.Study:
    """A worker sets a study up once. The fingerprint renews it if an input has changed."""
    return _native.Study(request, ONE_THREAD)
