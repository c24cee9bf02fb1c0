"""Wrong kernels, for the negative controls: compiled from source with faults written into them."""

import contextlib
import ctypes
import functools
import importlib
import importlib.machinery
import sys
from unittest import mock

from gjamclust_kernels import jit

FAULTS = {
    "atoms left out of the map": ("basis", "if atoms.first[k] >= 0:", "if atoms.first[k] >= 0 and not FAULT:"),
    "two degrees of freedom too many in the map": (
        "basis",
        "wishart(stream, degrees,",
        "wishart(stream, degrees + 2 * FAULT,",
    ),
    "mu left behind by the shift": ("basis", "= NOISE * step[a]", "= NOISE * step[a]; step[factors] *= 1 - FAULT"),
    "pool.mean left behind by the shift": ("basis", "[0, k] += NOISE *", "[0, k] += (1 - FAULT) * NOISE *"),
    "the intercept in the shape of v": ("coefficient_prior", "(terms - first) *", "(terms - first + FAULT) *"),
    "a jump of zeta without its density": ("trait_prior", "log_ratio + gain", "log_ratio + (1 - FAULT) * gain"),
    "D for rho D in the label move": (
        "proposal",
        "1.0 / proposal.scatter[0]",
        "1.0 if FAULT else 1.0 / proposal.scatter[0]",
    ),
    "z taken for quantiles": ("labels", "= waits and due.keeps_z[j]", "= waits and due.keeps_z[j] and not FAULT"),
    "D for rho D in the light pass": ("light", "1.0 / share", "1.0 if FAULT else 1.0 / share"),
    "a rare move without its Jacobian": ("rare", "stand_in + log(sd)", "stand_in + (1 - FAULT) * log(sd)"),
    "a rare move without its correction": ("rare", ") < log_ratio)", ") < (1 - FAULT) * log_ratio)"),
    "z kept after a rare move": ("rare", "renew_quantiles(likelihood", "FAULT or renew_quantiles(likelihood"),
    "a null cluster without the urn's total": ("labels", "odds * total /", "odds * (1.0 if FAULT else total) /"),
    "null species in the degrees of D": (
        "atoms",
        "len(matrix) + constants.atom_degrees",
        "len(matrix) + constants.atom_degrees + FAULT * (6 - sum(moments.sizes[: moments.clusters[0]]))",
    ),
    "no atoms in the stretch of rho": ("stretches", "likelihood + atoms +", "likelihood + atoms * (1 - FAULT) +"),
    "a split that forgets the empty atoms": (
        "split_merge",
        "math.log(empty_when_merged)",
        "math.log(empty_when_merged + 3 * FAULT * (empty_when_merged > 0))",
    ),
    "amounts left out of the shift": (
        "basis",
        "_add_amounts(species.columns,",
        "FAULT or _add_amounts(species.columns,",
    ),
    "amounts left out of D": ("atoms", "out.clusters[0] += 1", "out.clusters[0] += 1 - FAULT"),
    "amounts with a diagonal V": (
        "amounts",
        "weights[row] * prior.precision[a, b]",
        "weights[row] * prior.precision[a, b] * (a == b or not FAULT)",
    ),
    "recoding by the probability of occupancy": (
        "visits",
        "where(seen, -1.0, empty * found)",
        "where(seen, -1.0, empty * maximum(found, 1.0 * FAULT))",
    ),
    "a move of detection without its determinants": (
        "detection",
        "return value + log_det",
        "return value + (1 - FAULT) * log_det",
    ),
    "ranges without det E": (
        "site_effects.regression",
        "log_dets[k] - _factorise(gram, k, work)",
        "log_dets[k] - (1 - FAULT) * _factorise(gram, k, work)",
    ),
    "ranges without the repeated sites": (
        "site_effects.field",
        "-0.5 * hoods.repeats",
        "-0.5 * (1 - FAULT) * hoods.repeats",
    ),
    "a rotation with the wrong sign": ("site_effects.spatial_map", "across = -0.5 *", "across = (FAULT - 0.5) *"),
    "tau without its Jacobian": (
        "site_effects.intercepts",
        "value += math.log(sd) -",
        "value += (1 - FAULT) * math.log(sd) -",
    ),
    "a slope's units without their weights": (
        "roots",
        "= levels.grams[g, a, b]",
        "= levels.grams[g, a * (1 - FAULT), b * (1 - FAULT)]",
    ),
    "a step of a slope's tau taken as symmetric": (
        "site_effects.intercepts",
        "return math.log(forth * old",
        "return 0.0 if FAULT else math.log(forth * old",
    ),
    "a range without d": (
        "site_effects.levels",
        "log_det += math.log(levels.diagonal[g])",
        "log_det += (1 - FAULT) * math.log(levels.diagonal[g])",
    ),
    "weights without 1 - zeta": ("trait_prior", "/ (1.0 - state.signal[0])", "/ (1.0 - (1 - FAULT) * state.signal[0])"),
    "zeta without det K": ("trait_prior", "-0.5 * len(matrix) * log_det", "-0.5 * (1 - FAULT) * len(matrix) * log_det"),
    "V without Gamma": ("trait_prior", "len(state.chosen) + traits", "len(state.chosen) + traits * (1 - FAULT)"),
    "unknown traits drawn from the prior": ("trait_prior", "[k] = -0.5 *", "[k] = -0.5 * (1 - FAULT) *"),
}
"""The module, its text, and what replaces that. FAULT is 1 while this fault is on, so one compilation serves all."""
_active = [-1]
_is_active = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda number: int(number == _active[0]))


def _faulty_code(loader, name):
    source = loader.get_source(name)
    for number, (module, old, new) in enumerate(FAULTS.values()):
        if name.endswith(f".{module}"):
            assert source.count(old) == 1, f"{module} no longer has the text {old!r}"
            source = source.replace(old, new.replace("FAULT", f"_is_active({number})"))
    return compile(f"{source}\nfrom {__name__} import _is_active", loader.path, "exec")


@functools.cache
def _faulty(module):
    """The module imported afresh, with the rest of its package."""
    package = module.__package__
    parent, _, folder = package.rpartition(".")
    with (
        mock.patch.dict(sys.modules),
        mock.patch.object(sys.modules[parent], folder),
        mock.patch.object(jit, "enable"),
        mock.patch.object(importlib.machinery.SourceFileLoader, "get_code", _faulty_code),
    ):
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]
        return importlib.import_module(module.__name__)


@contextlib.contextmanager
def fault(name, module, *kernels):
    """Within this, these kernels of the module have the named fault. None runs the same compiled code without one.

    A model lists its steps once, so it must be built within.
    """
    _active[0] = list(FAULTS).index(name) if name else -1
    with mock.patch.multiple(module, **{kernel: getattr(_faulty(module), kernel) for kernel in kernels}):
        yield
