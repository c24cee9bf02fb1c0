"""Traits and a tree: recovery, false findings, agreement with Hmsc, unsurveyed species, and the cost of a sweep.

The last part, `shares`, gives the share of the variance that a shuffled category takes, with and without the learned
scale of the coefficients' prior.
"""

import argparse
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import gjamclust
from benchmarks.common import CONFIGS, DATA, INDEPENDENT, SETS, table
from gjamclust.api.fitting import fit_settings
from gjamclust.data.community import Community
from gjamclust.data.reading.survey import load_community
from gjamclust.data.traits import load_traits
from gjamclust.models.factor import FactorModel
from gjamclust.models.probit import CONSTANTS, coefficient_prior_of
from gjamclust.models.sampler import Schedule
from gjamclust.posterior import trait_effects
from gjamclust.posterior.coefficients import variance_shares
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.trait_effects import TraitRegression
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import Truth, simulate_community
from gjamclust_kernels.probit.trait_prior import update_trait_prior

Rows = list[dict[str, Any]]
REAL: dict[str, dict[str, Any]] = {
    "aravo": {
        "config": SETS["aravo"],
        "binarize": True,
        "traits": DATA / "aravo" / "traits.csv",
        "trait_formula": "Height + Spread + Angle + Area + Thick + SLA + N_mass + Seed",
    },
    "swiss_birds": {"config": CONFIGS / "swiss_birds.toml", "min_presences": 20},
    "beech_fungi": {
        "config": SETS["beech_fungi"],
        "traits": DATA / "beech_fungi" / "traits.csv",
        "trait_formula": "PC1 + PC2 + PC3",
        "tree": DATA / "beech_fungi" / "tree.nwk",
    },
}


def real(name: str, **changes: Any) -> Community:
    return load_community(fit_settings(**REAL[name] | INDEPENDENT | changes)[0])


def sampled(community: Community, seed: int, sweeps: int = 2000, **changes: Any) -> dict[str, np.ndarray]:
    model = dataclasses.replace(FactorModel.build(community, ModelSettings()), **changes)
    draws = model.advance(model.init(seed, 0), sweeps, Schedule(500, 3))[1]
    return {name: draws[name][None] for name in ("beta", "loadings")}


def regressed(community: Community, seed: int, sweeps: int = 2000) -> TraitRegression:
    return TraitRegression.of(community, sampled(community, seed, sweeps), CONSTANTS, seed)


def slopes(community: Community, found: TraitRegression, level: float) -> pd.DataFrame:
    return trait_effects.trait_effects(community, found, level, False).drop("Intercept", level="trait")


def simulated(seed: int, likeness: float) -> tuple[Community, Truth]:
    """100 sites by 100 species. Each of three loadings has this correlation with one of the slopes."""
    community, truth = simulate_community(sites=100, species=100, covariates=3, traits=3, phylo_signal=0.5, seed=seed)
    rng = np.random.default_rng([seed, 1])
    responses = (truth.beta[:, 1:] - truth.beta[:, 1:].mean(axis=0)) / truth.beta[:, 1:].std(axis=0)
    loadings = 0.6 * (likeness * responses + np.sqrt(1 - likeness**2) * rng.standard_normal(responses.shape))
    residuals = rng.standard_normal((100, 3)) @ loadings.T + rng.standard_normal((100, 100))
    latent = community.design @ truth.beta.T + residuals / np.sqrt(1 + np.sum(loadings**2, axis=1))
    return dataclasses.replace(community, values=(latent > 0).astype(np.float32)), truth


def recovery(replicates: int) -> Rows:
    rows = []
    for likeness in (0.0, 0.8):
        tables, signals = [], []
        for seed in range(replicates):
            community, truth = simulated(seed, likeness)
            found = regressed(community, seed)
            tables.append(slopes(community, found, 0.9).assign(truth=truth.trait_effects.T.ravel()))
            signals.append(found.signals.mean())
        effects = pd.concat(tables)
        rows.append(
            {
                "loadings with niches": likeness,
                "effects": len(effects),
                "slope on the truth": float(np.polyfit(effects["truth"], effects["mean"], 1)[0]),
                "in the 90% interval": float(effects["truth"].between(effects["lower"], effects["upper"]).mean()),
                "signal (0.5)": float(np.mean(signals)),
            }
        )
    return rows


def shuffled(replicates: int) -> Rows:
    rows = []
    for name in ("simulated", "aravo", "swiss_birds"):
        supported, shares = [], []
        for seed in range(replicates):
            community = simulated(seed, 0.8)[0] if name == "simulated" else real(name)
            dealt = community.traits.table.sample(frac=1, random_state=seed).set_axis(community.species)
            traits = load_traits(dealt, community.traits.formula.text, community.species)
            community = dataclasses.replace(community, traits=traits)
            found = regressed(community, seed)
            supported += list(excludes_zero(slopes(community, found, 0.95)))
            shares.append(found.shares[:, 0].mean())
        figures = {"supported at 95%": float(np.mean(supported)), "share explained": float(np.mean(shares))}
        rows.append({"shuffled traits": name, "effects": len(supported), **figures})
    return rows


def agreement(_: int) -> Rows:
    community = real("swiss_birds")
    found = regressed(community, 1, 10_000)
    ours = trait_effects.trait_effects(community, found, 0.95, False)
    theirs = pd.read_csv(DATA / "birds" / "swiss_birds" / "hmsc_gamma.csv", index_col=["term", "trait"])
    gaps = (ours["mean"] - theirs["scaled_mean"]).abs()
    largest = {"in Hmsc's sd": float((gaps / theirs["scaled_sd"]).max()), "in ours": float((gaps / ours["sd"]).max())}
    return [{"largest gap to Hmsc": "swiss_birds", **largest, "signal": float(found.signals.mean())}]


def unsurveyed(_: int) -> Rows:
    """Each quarter of the species is held out in turn. The community's mean comes from a fit without traits or tree."""
    rows = []
    for name, fewest in (("aravo", 1), ("swiss_birds", 1), ("swiss_birds", 20)):
        community = real(name, min_presences=fewest)
        settings = community.reading.settings
        presences = pd.DataFrame(community.values, community.sites, community.species)
        folds = np.random.default_rng(0).permutation(len(community.species)) % 4
        run = {"formula": settings.formula, "chains": 1, "warmup": 500, "draws": 500, "seed": 1, **INDEPENDENT}
        described = {key: getattr(settings, key) for key in ("traits", "trait_formula", "tree")}
        for source, options in (("the community's mean", {}), ("traits and tree", described)):
            chances = pd.concat(
                gjamclust.fit(presences.loc[:, folds != fold], settings.sites, **run, **options)
                .predict(new_species=community.traits.table[folds == fold])
                .T
                for fold in range(4)
            ).T[presences.columns]
            auc = float(roc_auc_score(presences, chances))
            score = -log_loss(presences.to_numpy().ravel(), chances.to_numpy().ravel())
            rows.append(
                {"held out": f"{len(folds)} species of {name}", "from": source, "mean AUC": auc, "log score": score}
            )
    return rows


def least_seconds(works: Sequence[Callable[[], Any]], turns: int = 7) -> np.ndarray:
    """The least CPU time of each, taken in turns so that all meet the same load."""
    seconds = np.zeros((turns, len(works)))
    for turn in range(turns):
        for number, work in enumerate(works):
            start = time.process_time()
            work()
            seconds[turn, number] = time.process_time() - start
    return np.asarray(seconds.min(axis=0))


def timed(community: Community, sweeps: int, update_alone: bool = False) -> Callable[[], Any]:
    """So many sweeps of a chain that has warmed up."""
    model = FactorModel.build(community, ModelSettings())
    schedule = Schedule(40, 10**9)
    state = model.advance(model.init(1, 0), 40, schedule)[0]
    if not update_alone:
        return lambda: model.advance(state, sweeps, schedule)
    arguments = model.traits.arrays(state, {}), *coefficient_prior_of(state), state["beta"], CONSTANTS, state["key"]
    return lambda: [update_trait_prior(*arguments) for _ in range(sweeps)]


def cost(_: int) -> Rows:
    rows = []
    for name, sweeps in (("aravo", 500), ("swiss_birds", 200), ("beech_fungi", 50)):
        community = real(name, min_presences=1)
        plain = dataclasses.replace(community, traits=None, phylogeny=None)
        first, second = 1000 * least_seconds([timed(plain, sweeps), timed(community, sweeps)]) / sweeps
        rows.append({"case": f"{name}, without and with", "ms": first, "ms then": second, "ratio": second / first})
    sizes = [
        simulate_community(sites=200, species=count, covariates=4, traits=3, phylo_signal=0.5, seed=1)[0]
        for count in (1000, 10_000)
    ]
    for case, sweeps in (("a sweep", 5), ("the update", 50)):
        works = [timed(community, sweeps, case == "the update") for community in sizes]
        first, second = 1000 * least_seconds(works) / sweeps
        rows.append(
            {"case": f"{case}, 1,000 and 10,000 species", "ms": first, "ms then": second, "ratio": second / first}
        )
    return rows


def shares(_: int) -> Rows:
    sites = pd.read_csv(DATA / "beech_fungi" / "sites.csv", index_col=0)
    sites["noise"] = np.random.default_rng(0).permutation(sites["RESERVE"].to_numpy())
    formula = f"{real('beech_fungi').formula['text']} + noise"
    community = real("beech_fungi", sites=sites, formula=formula)
    community = dataclasses.replace(community, traits=None, phylogeny=None)
    rows = []
    for scale, constants in (("fixed", CONSTANTS._replace(scale_mean=0.0)), ("learned", CONSTANTS)):
        found = variance_shares(community, sampled(community, 1, 1100, constants=constants)).mean()
        rows.append({"scale of V's prior": scale, **found.to_dict()})
    return rows


PARTS = {part.__name__: part for part in (recovery, shuffled, agreement, unsurveyed, cost, shares)}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--replicates", type=int, default=20, help="Of each simulation and each shuffle.")
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    results = {}
    for name in args.parts:
        results[name] = PARTS[name](args.replicates)
        print(table(results[name]), end="\n\n", flush=True)
    return results


if __name__ == "__main__":
    main(None)
