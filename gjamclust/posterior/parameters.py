"""The draws of a probit model in the form that prediction and scoring use."""

import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.hurdle import responses_of
from gjamclust.data.sites import Sites, levels_of
from gjamclust.data.visits import Visits
from gjamclust.errors import InputError
from gjamclust.models.sampler import Variable
from gjamclust.posterior import histories
from gjamclust.posterior.conditional import Conditioner, Cubature
from gjamclust.posterior.draws import BLOCK_BYTES, Draws, blocks
from gjamclust.posterior.hurdle import AMOUNT_VARIABLES, by_latent_row
from gjamclust.posterior.residuals import SiteLaw, residual_model
from gjamclust.posterior.site_effects.fitted import effects_of
from gjamclust.posterior.site_effects.law import EffectsLaw, Positions
from gjamclust.posterior.site_effects.parts import EFFECT_VARIABLES, NewUnitsLaw, ResidualParts

_MARGINAL_VARIABLES = ("beta", "scale", "cutpoints", "detection")
"""What `Parameters` reads, besides the residuals."""
_BLOCK_DRAWS = 256
_KEPT_BYTES = 4 * BLOCK_BYTES
_EFFECT_DRAWS = 64
_EFFECT_SITES = 4096
"""With effects, some numbers are held for each site and each draw of a block, however few the species."""


def refuse_unread_variables(draws: Draws, variables: Mapping[str, Variable]) -> None:
    """Refuse draws with a variable that bears on z, by its role, but that no code here reads."""
    read = {
        "marginal": _MARGINAL_VARIABLES,
        "residual": residual_model(draws).variables,
        "site_effects": EFFECT_VARIABLES,
        "amount": AMOUNT_VARIABLES,
    }
    for name in draws:
        role = variables[name].role if name in variables else "residual"
        if role != "summary" and name not in read[role]:
            raise InputError(
                f"This release cannot use the run's variable {name}. Use the release that fitted it, or a later one."
            )


@dataclass(frozen=True, eq=False)
class Parameters:
    """Some draws, along the first axis of each array. At a site, z is beta x plus the residuals."""

    first: int
    """The number of the first of them, among those in use."""
    beta: np.ndarray
    """(draw, latent row, term). `scale` and `edges` are by latent row too."""
    scale: np.ndarray
    edges: np.ndarray
    residuals: SiteLaw
    detection: np.ndarray
    """(draw, species, term of detection). Without visits there are no such terms."""

    def __len__(self) -> int:
        return len(self.beta)

    def latent_mean(self, sites: Sites, draws: int | slice = slice(None)) -> np.ndarray:
        """Return the mean of z as (draw, site, latent row), or as (site, latent row) for one draw."""
        mean = sites.design @ self.beta[draws].mT
        if (shift := self.residuals.mean(sites, draws)) is not None:
            mean += shift
        return mean

    def conditioner(self, sites: Sites, count: int | None, *seed: int) -> Conditioner:
        """Return the integrals over z less its mean at these sites, with `count` nodes and this block's own seed."""
        integrals = self.residuals.conditioner(sites, count, (*seed, self.first))
        if sites.visits:
            assert isinstance(integrals, Cubature)
            integrals.allow_misses(partial(self.misses, sites.visits))
        return integrals

    def misses(self, visits: Visits, draw: int) -> np.ndarray:
        """Return the chance that these visits would miss each species that they never saw, and 0 for the others."""
        return histories.misses(visits, self.detection[draw])


class Posterior:
    """The draws of a fit that are in use: all, or `limit` evenly spaced ones.

    With the `effects` of groups, time and space, they are among the few for which the run has kept those.
    """

    def __init__(self, community: Community, draws: Draws, limit: int | None = None, effects: bool = True) -> None:
        self.community = community
        self.responses = responses_of(community)
        self.residual_model = residual_model(draws)
        self.factors = self.residual_model.factor_count(draws)
        stored = draws["beta"].shape[0] * draws["beta"].shape[1]
        if stored == 0:
            raise InputError("The run has no draws yet. Let it go on, or finish it with 'gjamclust resume'.")
        self.effects = effects_of(draws) if effects else None
        self._slopes = []
        if community.structure.slopes and "level_sd" in draws:
            self._slopes = [level for level in levels_of(community.structure, community.fitted_sites) if level.slope]
        self.standard = not (self.effects or self._slopes)
        """Whether z has the mean beta x and the variance 1 at every site."""
        self._draws = by_latent_row(community, self.effects.draws if self.effects else draws)
        self._usable = self._draws["beta"].shape[0] * self._draws["beta"].shape[1]
        self.wanted = min(limit or self._usable, stored)
        """How many surveys to simulate."""
        self.size = min(self.wanted, self._usable)
        self.most_sites = _EFFECT_SITES if self.effects else sys.maxsize
        """To work on at a time."""
        self._positions = Positions()
        self._turn = threading.Lock()
        self._kept: dict[bool, list[Parameters]] = {}

    def blocks(self, joint: bool = True) -> Iterator[Parameters]:
        """Return all the draws in use, a block at a time, with only what the marginals need unless `joint`.

        They are read again each time, unless small enough to keep.
        """
        names = [name for name in _MARGINAL_VARIABLES if name in self._draws]
        most = _BLOCK_DRAWS
        if self.effects:
            names += [name for name in EFFECT_VARIABLES if name in self._draws]
            most = _EFFECT_DRAWS
        elif self._slopes:
            names.append("level_sd")
        joint = joint or not self.standard or bool(self.community.hurdle_species)
        if joint:
            names += self.residual_model.variables
        draw_bytes = sum(8 * int(np.prod(self._draws[name].shape[2:])) for name in names)
        reader = self._read(names, int(np.clip(BLOCK_BYTES // draw_bytes, 16, most)))
        if self.size * draw_bytes > _KEPT_BYTES:
            return reader
        with self._turn:
            if joint not in self._kept:
                self._kept[joint] = list(reader)
        return iter(self._kept[joint])

    def turns(self) -> Iterator[tuple[Parameters, int, int]]:
        """Yield a block, the number of its turn and how many of its draws to use, until `wanted` surveys are due.

        A block comes more than once if more surveys are wanted than there are draws.
        """
        for block in self.blocks():
            due = (block.first + len(block)) * self.wanted // self.size - block.first * self.wanted // self.size
            for turn, done in enumerate(range(0, due, len(block))):
                yield block, turn, min(due - done, len(block))

    def _read(self, names: list[str], size: int) -> Iterator[Parameters]:
        """Yield the named variables as `Parameters`, in blocks of about `size` draws."""
        first, count, pieces = 0, 0, []
        for piece in blocks(self._draws, names, self.size, size):
            pieces.append(piece)
            count += len(piece["beta"])
            if count >= size or first + count == self.size:
                joined = {name: np.concatenate([part[name] for part in pieces], dtype=np.float64) for name in names}
                yield self._parameters(first, joined)
                first, count, pieces = first + count, 0, []

    def _parameters(self, first: int, block: dict[str, np.ndarray]) -> Parameters:
        """Return a block of variables as `Parameters`. `first` is the number of its first draw among those in use."""
        shape = block["beta"].shape[:2]
        law: SiteLaw = self.residual_model(block)
        if self.effects:
            numbers = (first + np.arange(shape[0])) * self._usable // self.size
            law = EffectsLaw(block, self.effects, numbers, self._positions)
        elif self._slopes:
            law = NewUnitsLaw(ResidualParts(block), self._slopes)
        return Parameters(
            first,
            block["beta"],
            block.get("scale", np.ones(shape)),
            self.responses.rows.edges(block.get("cutpoints", np.zeros((*shape, 1)))),
            law,
            block.get("detection", np.zeros((*shape, 0))),
        )
