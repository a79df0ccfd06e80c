"""The fields of a sample, made from a scene and one of its agents."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from headrace.base.types import Array, Arrays
from headrace.core.field import Field, Spec, field_in_layout
from headrace.core.request import Context
from headrace.jit.decorators import jit
from headrace.motion.formats.scene import FUTURE_STEPS, FUTURE_VALID, NOW, YAW, Scene, X, Y
from headrace.motion.options import MotionOptions
from headrace.motion.sample.geometry import to_target_frame
from headrace.motion.sample.paint import CHANNELS
from headrace.motion.sample.raster import Rasteriser
from headrace.motion.sample.vectors import COLUMNS, VectorTable, vector_dtype

_XY = slice(0, 2)
_JOINT_FIELDS = ("gt_joint", "future_val_joint")


class SampleMaker:
    """Makes samples with one set of options."""

    def __init__(self, options: MotionOptions) -> None:
        self._options = options
        self._rasteriser = Rasteriser(options)

    def spec(self, id_length: int) -> Spec:
        """The fields, for scenario ids of up to `id_length` characters."""
        options = self._options
        sizes = {"H": options.size[0], "W": options.size[1], "C": CHANNELS}
        path = Field((FUTURE_STEPS, 2), np.float32, ("step", "xy"))
        spec = {
            "raster": field_in_layout(options.layout, sizes, options.dtype),
            "gt_marginal": path,
            "future_val_marginal": Field((FUTURE_STEPS,), np.int64, ("step",)),
            "_gt_marginal": path,
            "shift": Field((1, 2), np.float32),
            "yaw": Field((), np.float32),
            "object_id": Field((), np.float32),
            "self_type": Field((1,), np.float32),
            "scenario_id": Field((), f"U{max(id_length, 1)}"),
            "gt_joint": Field((None, FUTURE_STEPS, 2), np.float32, ("agent", "step", "xy")),
            "future_val_joint": Field((None, FUTURE_STEPS), np.int64, ("agent", "step")),
        }
        if options.vectors:
            dtype = vector_dtype(options.fixes)
            spec["vector_data"] = Field((None, COLUMNS), dtype, ("row", "column"))
        return spec

    def fill(
        self,
        scenes: Sequence[Scene],
        keys: Sequence[Hashable],
        rows: Array,
        out: Arrays,
        context: Context,
    ) -> None:
        """Write sample i, the agent in row `rows[i]` of `scenes[i]`, as `Source.read` does.

        `keys[i]` identifies that scene in the cache.
        """
        targets = list(zip(scenes, rows.tolist(), strict=True))
        if "raster" in out:
            with context.stage("draw"):
                self._rasteriser.draw(scenes, rows, out["raster"])
        if "vector_data" in out:
            with context.stage("vectors"):
                for sample, (scene, row) in enumerate(targets):
                    table = self._vector_table(scene, keys[sample], context)
                    out["vector_data"][sample] = table.seen_from(row)
        if joint := [(at, out[name]) for at, name in enumerate(_JOINT_FIELDS) if name in out]:
            for sample, scene in enumerate(scenes):
                futures = _joint_futures(scene.future, scene.to_predict)
                for at, field in joint:
                    field[sample] = futures[at]
        for name, values in self._own_values(targets).items():
            if name in out:
                out[name][...] = values

    def _vector_table(self, scene: Scene, key: Hashable, context: Context) -> VectorTable:
        fixes = self._options.fixes
        return context.cache.get(("motion vectors", key, fixes), lambda: VectorTable(scene, fixes))

    def _own_values(self, targets: list[tuple[Scene, int]]) -> Arrays:
        state = np.array([scene.history[:, row, NOW] for scene, row in targets])
        future = np.array([scene.future[row] for scene, row in targets])
        with np.errstate(all="ignore"):
            local = to_target_frame(future[..., _XY], state[:, _XY], state[:, YAW])
        if "invalid_future" in self._options.fixes:
            local[future[..., FUTURE_VALID] <= 0] = 0
        return {
            "gt_marginal": local,
            "future_val_marginal": future[..., FUTURE_VALID],
            "_gt_marginal": future[..., _XY],
            "shift": state[:, None, _XY],
            "yaw": state[:, YAW],
            "object_id": np.array([scene.ids[row] for scene, row in targets]),
            "self_type": np.array([[scene.types[row]] for scene, row in targets]),
            "scenario_id": np.array([scene.scenario_id for scene, _ in targets]),
        }


@jit(hold_gil=True)
def _joint_futures(future: Array, to_predict: Array) -> tuple[Array, Array]:
    """New arrays of the `_JOINT_FIELDS`, for the agents that are to be predicted."""
    count = 0
    for wanted in to_predict:
        count += wanted > 0
    paths = np.empty((count, FUTURE_STEPS, 2), np.float32)
    valid = np.empty((count, FUTURE_STEPS), np.int64)
    agent = 0
    for row in range(len(to_predict)):
        if to_predict[row] > 0:
            for step in range(FUTURE_STEPS):
                paths[agent, step, X] = future[row, step, X]
                paths[agent, step, Y] = future[row, step, Y]
                valid[agent, step] = future[row, step, FUTURE_VALID]
            agent += 1
    return paths, valid
