"""Other vendors' PJRT plugins, as back ends."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ferrule import _native
from ferrule._coordination import DistributedRuntimeClient


def get_plugin_client(
    path: str | os.PathLike[str],
    options: Mapping[str, str | bool | int | float | Sequence[int]] | None = None,
    *,
    asynchronous: bool = True,
    distributed_client: DistributedRuntimeClient | None = None,
) -> _native.Client:
    """Load the PJRT plugin at ``path``, which runs its code, and make a client of it.

    ``options`` are the plugin's own. With a connected ``distributed_client`` the plugin gets the
    coordinator's keys, and the options ``node_id`` and ``num_nodes`` unless they are given.
    """
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, not {type(options).__name__}")
    values, node = dict(options or {}), None
    if distributed_client is not None:
        if not isinstance(distributed_client, DistributedRuntimeClient):
            kind = type(distributed_client).__name__
            raise TypeError(f"distributed_client must be a DistributedRuntimeClient, not {kind}")
        node = distributed_client._node
        values.setdefault("node_id", distributed_client.node_id)
        if distributed_client.num_nodes is not None:
            values.setdefault("num_nodes", distributed_client.num_nodes)
        if "num_nodes" not in values:
            raise ValueError(
                "the distributed client does not know the job's size: set the option 'num_nodes'"
            )
    return _native.plugin_client(os.fspath(path), list(values.items()), asynchronous, node)


def get_tpu_client(max_inflight_computations: int = 32) -> _native.Client:
    """A new client for this machine's TPUs, through Google's plugin.

    That is the file that ``TPU_LIBRARY_PATH`` names, or else the one in the package ``libtpu``, or
    else ``libtpu.so`` on ``LD_LIBRARY_PATH``.
    """
    spec = importlib.util.find_spec("libtpu")
    folders = (spec and spec.submodule_search_locations) or []
    files = (Path(folder, "libtpu.so") for folder in folders)
    return _native.tpu_client(max_inflight_computations, next(filter(Path.is_file, files), None))
