"""Maps a jitted function over the blocks of a Dask array, on a local cluster of processes.

What is sent to each worker is the Python function. The worker compiles it at its first block.
"""

import dask.array as da
import numpy as np
import tenlift as tl
from distributed import Client, LocalCluster


@tl.jit(threads=1)  # Dask has a process for each core already.
def entropy(logits):
    log_p = tl.log_softmax(logits, axis=-1)
    return -tl.sum(tl.exp(log_p) * log_p, axis=-1, keepdims=True)


if __name__ == "__main__":
    logits = np.random.default_rng(0).normal(size=(10_000, 64)).astype(np.float32)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        blocks = da.from_array(logits, chunks=(1_000, 64))
        result = blocks.map_blocks(entropy, chunks=(1_000, 1), meta=np.empty((0, 0), np.float32)).compute()

    p = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(result, -(p * np.log(p)).sum(axis=-1, keepdims=True), rtol=1e-5)
    print(f"the entropy of {len(result)} rows matches NumPy's")
