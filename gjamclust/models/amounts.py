"""The amounts of the species with a hurdle, as a part of a factor model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gjamclust.data.community import Community
from gjamclust.models import description, trait_prior
from gjamclust.models.probit import coefficient_prior_of, start_pool
from gjamclust.models.sampler import Cost, Description, State, Variable
from gjamclust_kernels.factor import amounts, sweep
from gjamclust_kernels.factor.context import FactorChain
from gjamclust_kernels.factor.recording import Trace
from gjamclust_kernels.factor.site_effects import steps
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.probit.trait_prior import TraitData
from gjamclust_kernels.steps import Step

PREFIX = "amount_"
"""Of their variables, and of their prior's entries in a state."""


@dataclass(frozen=True, eq=False)
class Amounts:
    """The second latent rows as a `ModelPart`. All that defines it is in the community, so it has no record."""

    name: ClassVar[str] = "amounts"
    community: Community
    constants: Constants
    factors: int
    has_levels: bool

    @functools.cached_property
    def trait_data(self) -> TraitData | None:
        if not trait_prior.has_traits_or_tree(self.community):
            return None
        return trait_prior.lay_out(self.community, kept=self.community.hurdles)

    @property
    def variables(self) -> dict[str, Variable]:
        """What a draw stores. A species without a hurdle has a copy of its only row."""
        variables = {
            "amount_beta": Variable(("species", "term"), "float64", title="amounts' coefficients", role="amount"),
            "amount_scale": Variable(("species",), "float64", title="amounts' scale", role="amount"),
        }
        if self.factors:
            title = "amounts' correlations"
            variables["amount_loadings"] = Variable(("species", "factor"), "float32", title=title, role="amount")
        return variables

    @property
    def coords(self) -> dict[str, Sequence[str]]:
        return {}

    @property
    def cost(self) -> Cost:
        """That of its own step 2. The model counts the rows' cells."""
        size = len(self.community.terms) + self.factors
        return Cost(1e-9 * len(self.community.hurdles) * size**3, 0, 0)

    @property
    def edits(self) -> dict[Step, list[Step]]:
        """Its step 2 needs the sums without the levels' u, but still in the rotated terms."""
        summed = steps.integrate_level if self.has_levels else sweep.add_tiles
        return {
            sweep.begin: [sweep.begin, amounts.rotate_prior],
            summed: [summed, amounts.update_effects],
            sweep.rotate_back: [
                sweep.rotate_back,
                amounts.update_pool if self.trait_data is None else amounts.update_trait_prior,
            ],
        }

    def describe(self) -> Description:
        return description.of_hurdles(self.community)

    def start(self, state: State, generator: np.random.Generator) -> State:
        pool = start_pool(state["beta"][len(self.community.species) :], self.constants, self.trait_data, generator)
        return {PREFIX + name: value for name, value in pool.items()}

    def unpack(self, state: State, chain: FactorChain, draws: State) -> tuple[FactorChain, amounts.Amounts]:
        own = {name.removeprefix(PREFIX): value for name, value in state.items() if name.startswith(PREFIX)}
        traits = self.trait_data and trait_prior.unpack(self.trait_data, own, np.zeros(0))
        return chain, amounts.new_amounts(chain.species.columns, *coefficient_prior_of(own), traits)

    def pack(self, chain: FactorChain, part: amounts.Amounts, state: State, draws: State) -> None:
        """Copy nothing, since `unpack` shared everything."""

    def by_species(self, trace: Trace) -> dict[str, np.ndarray]:
        """Return the variables that the trace has by latent row, divided between the two parts."""
        by_row = trace.marginals._asdict() | {"loadings": trace.loadings, "cluster": trace.cluster}
        return {
            prefix + name: values.take(self.community.rows_of(part), axis=1)
            for prefix, part in (("", "presence"), (PREFIX, "amount"))
            for name, values in by_row.items()
        }
