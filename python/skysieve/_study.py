"""The two studies, in this process or with their simulations on a Dask cluster."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _native
from ._analyses import table
from ._clean import files
from ._maps import File

if TYPE_CHECKING:
    from distributed import Client


def study(
    name: Literal["wmap", "quijote"],
    maps: Iterable[File] | Mapping[str, File] | None = None,
    *,
    output: File,
    client: "Client | None" = None,
    threads: int | None = None,
    **options: object,
) -> dict[str, Any]:
    """Carries out a paper's analysis in the folder `output`, or resumes it there.

    Without `maps` the sky is simulated. `options` are the command's, such as
    `sims=100`, `quick=True` or `mask="mask.fits"`. With a Dask `client` each simulation
    is a task of one thread. The workers must see the input files, but not `output`.

    Returns what `results.json` holds, with each of its `tables` as a `Table`.
    """
    request = {key: value for key, value in options.items() if value is not None}
    if isinstance(request.get("mask"), str | os.PathLike):
        request["mask"] = [request["mask"]]
    request |= {"study": name, "maps": arguments(maps)}
    text, here = json.dumps(request, default=plain), {"threads": threads}
    prepared = _native.Study(text, here)
    store = prepared.store(output)
    if client is None:
        prepared.fill(store, here)
    else:
        from ._dask import fill

        fill(client, prepared, store, text)
    results = dict(json.loads(prepared.assemble(store, here)))
    tables = {key: table(each, {}) for key, each in results["tables"].items()}
    return results | {"tables": tables}


def arguments(maps: Iterable[File] | Mapping[str, File] | None) -> list[File]:
    """The maps as the command takes them."""
    if isinstance(maps, Mapping):
        return [f"{band}={os.fspath(file)}" for band, file in maps.items()]
    # An empty list, as from a pattern that matched nothing, must not mean a simulated sky.
    return [] if maps is None else files(maps)


def plain(value: Any) -> object:
    return (
        value.tolist()
        if isinstance(value, np.ndarray | np.generic)
        else os.fspath(value)
    )
