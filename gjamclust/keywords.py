"""The keywords of the public functions, for editors and type checkers. None means the default.

Written by docs/make_reference.py. Change the settings, and run that.
"""

from typing import Any, TypedDict


class Batch(TypedDict, total=False):
    jobs: int | None
    scheduler: Any
    max_time: Any
    out: Any
    overwrite: bool | None
    dry_run: bool | None
    executor: Any


class Change(TypedDict, total=False):
    where: str | None
    label_column: str | None
    effort: Any
    keep_extremes: bool | None
    epsg: int | None
    interval: float | None
    overwrite: bool | None
    draws: int | None
    effects: str | None
    jobs: int | None


class Clusters(TypedDict, total=False):
    grouping: str | None
    guilds_by: str | None
    guilds: int | None


class Contrasts(TypedDict, total=False):
    grouping: str | None
    guilds_by: str | None
    guilds: int | None
    max_clusters: int | None
    loss: str | None
    draws: int | None
    effects: str | None
    jobs: int | None


class CrossValidation(TypedDict, total=False):
    where: str | None
    min_presences: int | None
    response: Any
    effort: str | None
    effort_term: str | None
    binarize: bool | None
    drop_incomplete_sites: bool | None
    layout: str | None
    headerless: str | None
    label_column: str | None
    species_columns: Any
    record_columns: Any
    repeats: str | None
    keep_extremes: bool | None
    empty_cells: str | None
    unrecorded_sites: str | None
    visit_column: str | None
    detection: str | None
    visits: Any
    site_groups: Any
    slopes: str | None
    time: str | None
    date_order: str | None
    coordinates: Any
    lonlat: bool | None
    planar: bool | None
    cell_size: float | str | None
    neighbours: int | None
    traits: Any
    trait_formula: str | None
    tree: Any
    taxonomy: Any
    missing_tips: str | None
    clusters_sd: float | None
    discount: float | None
    atoms: int | None
    allocation: str | None
    folds: int | None
    fold_by: str | None
    fold_blocks: float | None
    given: bool | None
    jobs: int | None
    scheduler: Any
    max_time: Any
    draws: int | None
    max_draws: int | None
    chains: int | None
    warmup: int | None
    thin: int | None
    seed: int | None
    executor: Any


class Demo(TypedDict, total=False):
    seed: int | None
    jobs: int | None
    overwrite: bool | None


class Draws(TypedDict, total=False):
    draws: int | None
    effects: str | None
    particles: int | None
    seed: int | None
    jobs: int | None


class Evaluate(TypedDict, total=False):
    where: str | None
    layout: str | None
    label_column: str | None
    species_columns: Any
    record_columns: Any
    headerless: str | None
    date_order: str | None
    repeats: str | None
    keep_extremes: bool | None
    empty_cells: str | None
    unrecorded_sites: str | None
    visits: Any
    draws: int | None
    effects: str | None
    particles: int | None
    seed: int | None
    jobs: int | None


class Fit(TypedDict, total=False):
    formula: str | None
    where: str | None
    min_presences: int | None
    response: Any
    effort: str | None
    effort_term: str | None
    binarize: bool | None
    drop_incomplete_sites: bool | None
    layout: str | None
    headerless: str | None
    label_column: str | None
    species_columns: Any
    record_columns: Any
    repeats: str | None
    keep_extremes: bool | None
    empty_cells: str | None
    unrecorded_sites: str | None
    visit_column: str | None
    detection: str | None
    visits: Any
    site_groups: Any
    slopes: str | None
    time: str | None
    date_order: str | None
    coordinates: Any
    lonlat: bool | None
    planar: bool | None
    cell_size: float | str | None
    neighbours: int | None
    traits: Any
    trait_formula: str | None
    tree: Any
    taxonomy: Any
    missing_tips: str | None
    model: str | None
    factors: str | int | None
    scatter: str | float | None
    clusters: float | None
    clusters_sd: float | None
    discount: float | None
    atoms: int | None
    allocation: str | None
    count_power: str | float | None
    zeros: str | None
    jobs: int | None
    scheduler: Any
    max_time: Any
    draws: int | None
    max_draws: int | None
    chains: int | None
    warmup: int | None
    thin: int | None
    seed: int | None
    out: Any
    overwrite: bool | None
    executor: Any


class Graph(TypedDict, total=False):
    form: str | None
    delta: Any
    columns: Any
    first_column: str | None
    keep_extremes: bool | None
    out: Any
    overwrite: bool | None
    interval: float | None
    blocks: int | None
    jobs: int | None
    scheduler: Any
    max_time: Any
    draws: int | None
    max_draws: int | None
    chains: int | None
    warmup: int | None
    thin: int | None
    seed: int | None
    executor: Any


class Grouping(TypedDict, total=False):
    grouping: str | None
    guilds_by: str | None
    guilds: int | None
    max_clusters: int | None
    loss: str | None


class Loo(TypedDict, total=False):
    draws: int | None
    particles: int | None
    seed: int | None
    jobs: int | None


class Markov(TypedDict, total=False):
    formula: str | None
    where: str | None
    min_presences: int | None
    binarize: bool | None
    drop_incomplete_sites: bool | None
    layout: str | None
    headerless: str | None
    label_column: str | None
    species_columns: Any
    record_columns: Any
    repeats: str | None
    keep_extremes: bool | None
    empty_cells: str | None
    unrecorded_sites: str | None
    date_order: str | None
    out: Any
    overwrite: bool | None
    interval: float | None
    method: str | None
    prior_scale: float | None
    posterior: bool | None
    jobs: int | None
    scheduler: Any
    max_time: Any
    draws: int | None
    max_draws: int | None
    chains: int | None
    warmup: int | None
    thin: int | None
    seed: int | None
    executor: Any


class Partition(TypedDict, total=False):
    loss: str | None
    max_clusters: int | None


class Plot(TypedDict, total=False):
    traits: Any
    trait_groups: Any
    groups: Any
    covariate_groups: Any
    cv: Any
    loo: Any
    show_species: Any
    show_covariates: Any
    display_names: Any
    colour_by: str | None
    sites: Any
    sets: Any
    standardised: bool | None
    others: str | None
    width: float | None
    part: str | None
    within: str | None
    own_sites: bool | None
    effects: str | None
    scenario: Any
    coordinates: str | None
    label_column: str | None
    effort: Any
    epsg: int | None
    grouping: str | None
    guilds_by: str | None
    guilds: int | None
    max_clusters: int | None
    loss: str | None


class Predict(TypedDict, total=False):
    where: str | None
    label_column: str | None
    effort: Any
    keep_extremes: bool | None
    epsg: int | None
    type: str | None
    interval: float | None
    given: Any
    visits: Any
    unrecorded_sites: str | None
    part: str | None
    each_draw: bool | None
    new_species: Any
    tree: Any
    taxonomy: Any
    missing_tips: str | None
    draws: int | None
    effects: str | None
    particles: int | None
    seed: int | None
    jobs: int | None


class PredictOneType(TypedDict, total=False):
    where: str | None
    label_column: str | None
    effort: Any
    keep_extremes: bool | None
    epsg: int | None
    interval: float | None
    given: Any
    visits: Any
    unrecorded_sites: str | None
    each_draw: bool | None
    new_species: Any
    tree: Any
    taxonomy: Any
    missing_tips: str | None
    draws: int | None
    effects: str | None
    particles: int | None
    seed: int | None
    jobs: int | None


class Report(TypedDict, total=False):
    traits: Any
    trait_groups: Any
    groups: Any
    covariate_groups: Any
    cv: Any
    loo: Any
    show_species: Any
    show_covariates: Any
    display_names: Any
    colour_by: str | None
    sites: Any
    sets: Any
    standardised: bool | None
    others: str | None
    width: float | None
    grouping: str | None
    guilds_by: str | None
    guilds: int | None
    max_clusters: int | None
    loss: str | None


class Resume(TypedDict, total=False):
    jobs: int | None
    scheduler: Any
    max_time: Any
    max_draws: int | None
    discard: int | None
    executor: Any


class Simulate(TypedDict, total=False):
    clusters: int | None
    scatter: float | None
    factors: int | None
    covariates: int | None
    response: str | None
    effort: float | None
    count_power: float | None
    zeros: str | None
    missing: float | None
    visits: int | None
    detection: float | None
    plots: int | None
    regions: int | None
    observers: int | None
    years: int | None
    level_sd: float | None
    level_factor_sd: float | None
    slope_sd: float | None
    time_range: float | None
    spatial_range: float | None
    spatial_share: float | None
    field_sd: float | None
    traits: int | None
    trait_share: float | None
    phylo_signal: float | None
    seed: int | None
    model: str | None
    scenario: str | None
    allow_absent: bool | None
    out: Any
    overwrite: bool | None
