"""The settings of the published network, and the maps that follow from them."""

from dataclasses import dataclass

from rofl_sk._validation import check_number, check_option

_MAX_SCALES = 8
_MAX_GROUPS = 200
_RANGES = {
    "channels": (2, 4096),
    "latents": (1, 4096),
    "kernel": (1, 64),
    "pre_cells": (1, 16),
    "post_cells": (1, 16),
    "encoder_cells": (0, 16),
    "decoder_cells": (0, 16),
    "encoder_convs": (1, 8),
    "decoder_convs": (1, 8),
}


@dataclass(frozen=True)
class Layout:
    """The shape of a network. The defaults are the published cNVAE (Table 4)."""

    size: int
    channels: int = 32  # of the stem; each scale doubles them
    groups: tuple[int, ...] = (3, 6, 12)  # at each scale, coarsest first
    latents: int = 20  # in a group
    kernel: int = 2  # of the stem
    pre_cells: int = 3
    post_cells: int = 3
    encoder_cells: int = 2  # for each group
    decoder_cells: int = 2
    encoder_convs: int = 2  # in a cell
    decoder_convs: int = 1
    # Files of format 1 enlarge to the field's size before the last up cell, not after
    # it, and their flat network keeps the cells of every group.
    legacy: bool = False

    def __post_init__(self) -> None:
        for name, limits in _RANGES.items():
            check_number(getattr(self, name), name, *limits, integer=True)
        if self.channels % 2:
            raise ValueError(f"channels must be even; got {self.channels}.")
        groups = self.groups
        if not (isinstance(groups, list | tuple) and 0 < len(groups) <= _MAX_SCALES):
            raise ValueError(
                f"groups must list the number of groups at each of 1 to {_MAX_SCALES} "
                f"scales, coarsest first, as (3, 6, 12) does; got {groups!r}."
            )
        for n_groups in groups:
            check_number(n_groups, "Each of groups", 1, _MAX_GROUPS, integer=True)
        check_option(self.legacy, "legacy", (False, True))

    @property
    def maps(self) -> list[tuple[int, int]]:
        """The channels and the side at each scale, coarsest first, then the stem's."""
        side = self.size - min(self.kernel, self.size) + 1
        factors = (2**level for level in range(len(self.groups), -1, -1))
        return [(self.channels * factor, -(-side // factor)) for factor in factors]

    def stages(self, flat: bool) -> tuple[int, ...]:
        """How many groups' cells each scale has, coarsest first."""
        if flat and not self.legacy:
            return (1, *(0 for _ in self.groups[1:]))
        return tuple(self.groups)

    def bytes_per_field(self, flat: bool) -> int:
        """About what the activations of one field take in a training step."""
        encoder, decoder = (2 * n + 2 for n in (self.encoder_convs, self.decoder_convs))
        stage = self.encoder_cells * encoder + self.decoder_cells * decoder + 4
        n_maps = [n * stage + encoder + decoder for n in self.stages(flat)]
        n_maps.append(self.pre_cells * encoder + self.post_cells * decoder)
        pairs = zip(n_maps, self.maps, strict=True)
        return 20_000 + 4 * sum(n * width * side**2 for n, (width, side) in pairs)
