"""A local model, spread over a Ray cluster. Results are keyed as if it ran in this process."""

import asyncio
from functools import partial
from typing import Any

from stou import extras
from stou.errors import StouError
from stou.models.cluster_connection import AUTO, connect, disconnect, split_address
from stou.models.cluster_pool import Pool
from stou.models.interface import Model, ModelOptions, Reply, Request

# A clip has about 8 calls. With twice that in view, a replica that ends one finds a fresh one.
WAITING_PER_REPLICA = 15


class ClusterModel(Model):
    def __init__(
        self,
        local: Model,
        spec: str,
        options: ModelOptions,
        *,
        address: str,
        replicas: int,
        gpus_per_replica: float,
    ) -> None:
        if local.endpoint:
            raise StouError(
                f"--ray spreads a local model over a cluster, but {local.info.name} is served at "
                f"{local.endpoint}. Drop --ray, and raise --concurrency to go faster."
            )
        if replicas < 1:
            raise StouError(f"--replicas must be 1 or more, not {replicas}.")
        if not (0 <= gpus_per_replica <= 1 or (gpus_per_replica > 1 and gpus_per_replica % 1 == 0)):
            raise StouError(
                "--gpus-per-replica must be 0, a share of one GPU such as 0.5, or a whole number, "
                f"not {gpus_per_replica:g}."
            )
        if address != AUTO:
            split_address(address)
        extras.require("ray", "--ray")
        self.info, self.takes, self.speaks = local.info, local.takes, local.speaks
        self.least_concurrency = replicas * (local.least_concurrency + WAITING_PER_REPLICA)
        self._local, self._spec, self._options = local, spec, options
        self._address, self._replicas, self._gpus = address, replicas, gpus_per_replica
        self._pool: Pool | None = None
        self._owns_connection = False

    def verify(self) -> None:
        self._local.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return self._local.preview(request)

    def load(self) -> None:
        if self._pool:
            return
        self._owns_connection = connect(self._address)
        try:
            from stou.models.cluster_replica import Order, RayReplica

            identity = self._local.info.identity
            order = Order(self._spec, self._options, identity, self._replicas, self._gpus)
            batch = self._local.least_concurrency
            self._pool = Pool(self._replicas, partial(RayReplica, order), batch)
            self._pool.start()
        except BaseException:
            self._release()
            raise

    async def ask(self, request: Request) -> Reply:
        assert self._pool is not None, "load() comes first"
        return await asyncio.wrap_future(self._pool.submit(request))

    async def close(self) -> None:
        # Not in a thread: a cancellation must not cut this short and leave actors on the GPUs.
        self._release()
        await self._local.close()

    def _release(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
        if self._owns_connection:
            self._owns_connection = False
            disconnect()
