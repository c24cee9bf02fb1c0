"""Turn what an earlier release stored into what this one would have stored. No other module knows older formats.

Release 0.1.0 wrote format 1, and 0.2.0 format 2. A run may be resumed by several releases, so its header, model and
states can each be of another age. Each is therefore judged by the entries that it has, and not by the version.

When a record gains an entry, add to one of the `_..._LACKS` tables the value that older runs had in effect. For a
prior, that is the value which turns the new part off. Never change a value here: stored runs resume under it.
"""

import copy
import json
from collections.abc import Callable

import h5py
import numpy as np

from gjamclust.record import Record
from gjamclust.tables.writing import paths_among

_HEADER_LACKS: Record = {
    "statistics": {},
    "titles": {
        "beta": "coefficients",
        "loadings": "correlations",
        "correlation": "correlations",
        "n_clusters": "clusters",
    },
    "loose": [],
    "crc32": {},
}
_COMMUNITY_LACKS: Record = {
    "structure": {},
    "units": {},
    "times": None,
    "points": None,
    "suspects": {},
    "visits": None,
    "traits": None,
    "phylogeny": None,
    "count_link": {"count_power": 0.0, "count_centres": None, "source": {"chosen": False}},
    "hurdle_species": [],
    "size_coefficients": None,
    "source": {"site_groups": "none"},
}
_PROBIT_LACKS: Record = {
    "community": _COMMUNITY_LACKS,
    "constants": {
        "tail": 8.0,
        "mean_variance": 4.0,
        "degrees": 2.0,
        "scale": 0.5,
        "scale_mean": 0.0,
        "intercept_floor": 0.0,
        "intercept_mean": 0.0,
        "no_signal": 0.0,
        "gap_shape": 2.0,
        "gap_rate": 2.0,
        "finest": 10.0,
        "widest": 2.0,
    },
}
_BLOCKS_LACKS: Record = {
    "block_constants": {"concentration": 1.0, "level_shape": 2.0, "inside_rate": 0.8, "outside_rate": 0.08},
}
_MATRIX_LACKS: Record = {
    **_PROBIT_LACKS,
    **_BLOCKS_LACKS,
    "matrix_constants": {
        "gamma_shape": 2.0,
        "gamma_rate": 0.05,
        "ridge_mean": 2.0,
        "strong_partners": 0.0,
        "strong_sd": 0.4,
    },
}
_FACTOR_LACKS: Record = {
    **_PROBIT_LACKS,
    "site_effects": None,
    "factor_choice": "given",
    "factor_constants": {
        "atom_degrees": 2.0,
        "atom_scale": 0.5,
        "atom_scale_mean": 0.0,
        "scatter_floor": 1e-4,
        "trend_variance": 0.5,
        "null_weight": 0.0,
        "amount_finest": 2.0,
        "amount_widest": 0.8,
    },
}
_MODEL_LACKS: dict[str, Record] = {
    "factor": _FACTOR_LACKS,
    "full": _MATRIX_LACKS,
    "fiedler": _MATRIX_LACKS,
    "graph": {**_BLOCKS_LACKS, "tau_rate": 1.0},
    "markov": {"community": _COMMUNITY_LACKS},
}
_PROBIT_STATE_LACKS: Record = {"pool_scale": np.array([0.5]), "pool_intercept_scale": np.array([0.0])}
_STATE_LACKS: dict[str, Record] = {
    "factor": {**_PROBIT_STATE_LACKS, "scatter": np.array([0.0]), "atom_scale": np.array([0.5])},
    "full": _PROBIT_STATE_LACKS,
    "fiedler": _PROBIT_STATE_LACKS,
}

_EFFORT_WAS = {"total": "sum"}
"""Today's word for what --effort meant before there were size factors."""

_FORMAT_1_DEFAULTS = {
    "min_presences": 1,
    "response": "presence",
    "binarize": False,
    "drop_incomplete_sites": False,
    "model": "py_c",
    "allocation": "urn",
    "chains": 4,
}
"""The defaults of its settings. All others were None."""
_FORMAT_1_RESPONSES = ("presence", "ordinal", "count", "continuous", "abundance", "fraction")


def _filled(record: Record, lacks: Record) -> Record:
    """Return a copy of `record` that has every entry of `lacks`, at any depth. Its own entries win."""
    filled = dict(record)
    for name, value in lacks.items():
        if name not in record:
            filled[name] = copy.deepcopy(value)
        elif isinstance(value, dict) and isinstance(record[name], dict):
            filled[name] = _filled(record[name], value)
    return filled


def header(stored: Record, read_model: Callable[[], Record]) -> Record:
    """Return a run's header in today's form. `read_model` is called only if the header does not list the inputs."""
    upgraded = _HEADER_LACKS | stored
    if "inputs" not in stored:
        upgraded["inputs"] = [{"path": str(path)} for path in paths_among(_typed_inputs(read_model()))]
    if stored.get("request") and "given" not in stored:
        request = stored["request"].items()
        upgraded["given"] = [name for name, value in request if value != _FORMAT_1_DEFAULTS.get(name)]
    for name in {"time", "coordinates"}.intersection(upgraded.get("given") or ()):
        if upgraded["request"][name] is None:  # Release 0.2.0 stored the word so.
            upgraded["request"] = upgraded["request"] | {name: "none"}
    request = upgraded.get("request") or {}
    if request.get("effort") in _EFFORT_WAS and "effort_term" not in request:
        upgraded["request"] = request | {"effort": _EFFORT_WAS[request["effort"]]}
    return upgraded


def _typed_inputs(model: Record) -> list[str | None]:
    """Return the names of the input files as they were typed, which is all that format 1 knew of them."""
    if "community" not in model:
        return [model["source"].get("table")]
    source = model["community"]["source"]
    if source["response"] in _FORMAT_1_RESPONSES:
        return [source["occurrences"], source["sites"]]
    return [source["occurrences"], source["sites"], source["response"]]


def model(kind: str, stored: Record) -> Record:
    """Return the record of a sampler of this `kind` in today's form, with the prior that the run was begun with."""
    record = _filled(stored, _MODEL_LACKS.get(kind, {}))
    if "community" in record:
        source = record["community"]["source"]
        if source.pop("format_1", False):  # Release 0.2.0 set both in the runs of format 1 that it finished.
            source["keep_extremes"] = False
        if source.get("effort") and "size_coefficients" not in stored["community"]:
            source.setdefault("effort_term", "no")
            source["effort"] = _EFFORT_WAS.get(source["effort"], source["effort"])
    if "settings" in record and "count" in record["community"]["responses"]:
        record = _filled(record, {"settings": {"count_power": 0.0}})
    if "settings" in record and {"abundance", "fraction"}.intersection(record["community"]["responses"]):
        record = _filled(record, {"settings": {"zeros": "censored"}})
    if kind == "factor" and record["prior"]:
        record = _filled(record, {"settings": {"scatter": 0.0}})
    if record.get("site_effects"):
        record["site_effects"].setdefault("field_ranges", np.zeros(0))
    if kind == "factor":  # These said how the sweep mixed, and nothing of its target.
        record.pop("periods", None)
        record["factor_constants"].pop("revised", None)
    return record


def state(kind: str, stored: Record) -> Record:
    """Return a chain's state in today's form."""
    upgraded = _filled(stored, _STATE_LACKS.get(kind, {}))
    if kind == "factor":
        upgraded.setdefault("atoms", stored["loadings"].copy())  # Format 1 had exact ties alone.
        upgraded.setdefault("holds_z", np.zeros(len(stored["beta"]), bool))
        if "level_sd" in stored:
            upgraded.setdefault("field_choice", np.zeros(1, np.int64))
        upgraded.pop("tally", None)  # Today's steps count in `rate_counts`.
    return upgraded


def has_todays_verdict(diagnostics: Record) -> bool:
    """Return whether stored diagnostics were judged by today's rule.

    Format 1 judged no partition or factors. Release 0.2.0 judged K, the scatter and the sampler's own signal.
    """
    return "changed_state" in diagnostics


def check_format_1(file: h5py.File, run: Record, before_chunk: Callable[[int], None]) -> None:
    """Raise ValueError if the draws or labels of a file of format 1 are damaged. `run` is its header.

    Such a file has only HDF5's Fletcher checksums, which a chunk of zeros passes, and which a lost chunk never meets.
    `before_chunk` is told the size of each chunk that is about to be read.
    """
    model_text = file["model/json"].asstr()[()]
    for dim in run["sizes"]:
        labels = file["posterior"][dim].asstr()[...]
        if dim in ("species", "variable") and not all(json.dumps(label) in model_text for label in labels):
            raise ValueError(f"the labels of /posterior/{dim} are not those of its data")
    for name in run["variables"]:
        dataset = file["posterior"][name]
        if dataset.chunks is None:
            continue
        for chunk in dataset.iter_chunks():
            before_chunk(dataset.dtype.itemsize * int(np.prod(dataset.chunks)))
            dataset[chunk]  # Reading a chunk checks its Fletcher checksum.
            skipped_filters, content = dataset.id.read_direct_chunk([side.start for side in chunk])
            if skipped_filters or not (name in ("cluster", "cutpoints") or content.strip(b"\0")):
                raise ValueError(f"a chunk of {dataset.name} is lost")
