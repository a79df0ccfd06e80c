"""Any HDF5, NetCDF or Zarr file: the user names the arrays and their axes."""

from __future__ import annotations

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence

from headrace.base.errors import MismatchError, listing, no_such
from headrace.formats.arrays.base import Container, StoredArray
from headrace.grids.packing import packing_of
from headrace.io import paths
from headrace.simulation.formats.runs import (
    AXES,
    CHANNEL,
    TIME,
    TRAJECTORY,
    Mesh,
    Quantity,
    Run,
    cell_centres,
    check_channel_count,
    without_lone_step,
)

NAMED = "named arrays"

_ROLES = {"B": TRAJECTORY, "T": TIME, "C": CHANNEL, "X": "x", "Y": "y", "Z": "z"}
_ROLES |= {"W": "x", "H": "y", "D": "z"}


@dataclasses.dataclass(frozen=True)
class ArrayNames:
    """The names in `open`'s options, by what their arrays may lack.

    Attributes:
        fields: Those in `variables` and `targets`, which lie on the grid.
        forcings: They may also be series over time.
    """

    fields: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    forcings: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()


def layout_roles(letters: object, needed: Sequence[str] = (TIME, "x")) -> tuple[str, ...]:
    """The role of each axis in a `stored_layout` such as "TCYX"."""
    roles = [_ROLES.get(letter, "") for letter in letters] if isinstance(letters, str) else [""]
    if "" in roles or len(set(roles)) < len(roles) or not set(needed) <= set(roles):
        raise ValueError(
            "stored_layout takes one letter an axis, such as 'TCYX': T (time) and X, and any of "
            f"B (trajectory), C (channel), Y and Z; got {letters!r}."
        )
    return tuple(roles)


def named_runs(
    container: Container, path: str, names: ArrayNames, layout: str | Mapping[str, str]
) -> list[Run]:
    """One run, or one for each group that holds arrays of these names."""
    if not names.fields:
        raise MismatchError(
            "stored_layout is for .npy files, or for the arrays that variables names. Leave it out "
            f"for The Well and PDEBench. This holds: {listing(container.arrays, 20)}.",
            path,
        )
    first = names.fields[0]
    groups = {posixpath.dirname(name) for name in container.arrays}
    holding = [group for group in groups if group and _find(container, group, first)]
    if _find(container, "", first) or not holding:
        holding = [""]
    return [
        _RunParser(container, path, group, layout).run(names)
        for group in sorted(holding, key=paths.natural_key)
    ]


def _find(container: Container, group: str, name: str) -> tuple[str, StoredArray] | None:
    """The array of that name, or the one of which it names a channel, as "u_0" does."""
    for own in (name, re.sub(r"_\d+$", "", name)):
        if (array := container.arrays.get(posixpath.join(group, own.lstrip("/")))) is not None:
            return own, array
    return None


class _RunParser:
    """The field with the most axes sets the sizes, by which the other arrays' axes are told."""

    def __init__(
        self, container: Container, path: str, group: str, layout: str | Mapping[str, str]
    ) -> None:
        self._container = container
        self._path = path
        self._group = group
        self._layout = layout

    def run(self, names: ArrayNames) -> Run:
        fields = self._arrays(names.fields)
        label, fullest = max(
            fields.items(), key=lambda item: (len(item[1].shape), sum(item[1].shape))
        )
        letters = self._layout if isinstance(self._layout, str) else self._layout.get(label)
        if letters is None or len(letters) != len(fullest.shape):
            raise fullest.error(
                f"has the shape {fullest.shape}, which does not fit the axes {letters}. Name each "
                "of its axes in stored_layout."
            )
        self._roles = layout_roles(letters, ["x"])
        self._sizes = dict(zip(self._roles, fullest.shape, strict=True))
        self._dims = {dim: role for dim, role in zip(fullest.dims, self._roles, strict=True) if dim}
        axes = tuple(role for role in self._roles if role in AXES)
        shape = tuple(self._sizes[axis] for axis in axes)
        found: dict[str, Quantity] = {}
        # Where the sizes leave a choice, an array lacks the axes that its part suggests.
        for given, lacking in (
            (names.fields, [{CHANNEL}]),
            (names.forcings, [{CHANNEL}, {CHANNEL, TRAJECTORY, *axes}, {CHANNEL, *axes}]),
            (names.constants, [{TIME}, {TIME, CHANNEL}, {TIME, CHANNEL, TRAJECTORY}]),
        ):
            for name, array in self._arrays(given).items():
                found.setdefault(name, self._quantity(name, array, lacking))
        scalars = tuple(
            self._quantity(name, array, [{CHANNEL, TIME, *axes}, {CHANNEL, *axes}])
            for name, array in self._arrays(names.scalars).items()
        )
        dims = {role: dim for dim, role in self._dims.items()}
        coordinates = [self._container.arrays.get(dims.get(axis, "")) for axis in axes]
        return Run(
            NAMED,
            tuple(self._container.files),
            self._sizes.get(TRAJECTORY, 1),
            self._sizes.get(TIME, 1),
            Mesh(axes, shape, None, cell_centres(coordinates, shape)),
            tuple(without_lone_step(each, self._sizes.get(TIME, 1)) for each in found.values()),
            None,
            self._group,
            times=self._container.arrays.get(dims.get(TIME, "")),
            scalars=scalars,
            store=None if self._container.files[0].path == self._path else self._path,
        )

    def _arrays(self, names: Sequence[str]) -> dict[str, StoredArray]:
        container, arrays = self._container, {}
        for name in names:
            found = _find(container, self._group, name) or _find(container, "", name)
            if found is None:
                raise MismatchError(no_such("variable", name, container.arrays), self._path)
            arrays[found[0]] = found[1]
        return arrays

    def _quantity(self, name: str, array: StoredArray, lacking: Sequence[set[str]]) -> Quantity:
        roles = self._roles_of(name, array, lacking)
        count = dict(zip(roles, array.shape, strict=True)).get(CHANNEL)
        channels = range(check_channel_count(1 if count is None else count, self._path))
        names = (name,) if len(channels) == 1 else tuple(f"{name}_{at}" for at in channels)
        packing = packing_of(array) if array.dtype.kind in "iuf" else None
        return Quantity(array, roles, names, label=name, packing=packing)

    def _roles_of(
        self, name: str, array: StoredArray, lacking: Sequence[set[str]]
    ) -> tuple[str, ...]:
        if not isinstance(self._layout, str) and name in self._layout:
            found = [layout_roles(self._layout[name], [])]
        else:
            found = [
                roles
                for roles in itertools.combinations(self._roles, len(array.shape))
                if all(map(self._fits, roles, array.shape, array.dims))
                and {*roles} & {*AXES} in (set(), {*self._roles} & {*AXES})
            ]
            likely = (tuple(role for role in self._roles if role not in own) for own in lacking)
            found = [roles for roles in likely if roles in found][:1] or found
        if len(found) != 1 or len(found[0]) != len(array.shape):
            raise array.error(
                f"has the shape {array.shape}, which fits {'several' if found[1:] else 'none'} of "
                f"the axes in {self._sizes}. Give each array's axes, as in "
                f"stored_layout={{{name!r}: 'BXY', ...}}."
            )
        on_grid = [role for role in found[0] if role in AXES]
        if on_grid != [role for role in self._roles if role in on_grid]:
            raise array.error(f"has the grid's axes {listing(on_grid)}, unlike the other arrays.")
        return found[0]

    def _fits(self, role: str, size: int, dim: str) -> bool:
        is_free = role == CHANNEL or (role == TIME and size == 1)
        return self._dims.get(dim, role) == role and (is_free or size == self._sizes[role])
