"""Which terms a design matrix (sites by terms) can estimate, and the basis in which the priors are stated."""

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.labels import listed

_COLLINEAR = 1e-7
"""The share of a centred term's length that the earlier terms must leave unexplained."""
_ROUNDING = 1e-12
"""The share of a term's whole length that rounding alone could leave."""


def estimable(design: np.ndarray) -> list[int]:
    """Return the positions of the columns that those before them do not give. The first must be the intercept."""
    triangle = np.asarray(np.linalg.qr(design, mode="r"))  # It has the design's lengths and angles in few rows.
    basis = np.zeros((triangle.shape[1], len(triangle)))
    kept: list[int] = []
    for term, column in enumerate(triangle.T):
        rest = column
        for _ in range(2):  # The second pass removes what rounding left.
            rest = rest - basis @ rest @ basis
        if np.linalg.norm(rest) > _COLLINEAR * np.linalg.norm(column[1:]) + _ROUNDING * np.linalg.norm(column):
            basis[term] = rest / np.linalg.norm(rest)
            kept.append(term)
    return kept


def whiten(design: np.ndarray) -> np.ndarray:
    """Return the matrix A for which `design @ A.T` has orthogonal columns of mean square 1, the intercept first.

    Directions in which the sites do not vary, as with a level absent from a fold, are left out.
    """
    centre, spread = design[:, 1:].mean(axis=0), design[:, 1:].std(axis=0)
    spread[np.ptp(design[:, 1:], axis=0) == 0] = np.inf
    _, singular, axes = np.linalg.svd((design[:, 1:] - centre) / spread / np.sqrt(len(design)), full_matrices=False)
    slopes = axes[singular > 1e-10] / singular[singular > 1e-10, None] / spread
    return np.block([[np.eye(1, design.shape[1])], [-(slopes @ centre)[:, None], slopes]])


def check_design(design: np.ndarray, terms: tuple[str, ...], name: str) -> None:
    """Refuse a term that is constant, or that the terms before it already give. `name` is that of the sites table."""
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise InputError(f"{name}: two terms would be named {twice!r}. Rename that column.")
    if len(terms) > len(design):
        raise InputError(f"The formula has {len(terms)} terms for only {len(design)} sites. Use fewer terms or levels.")
    lost = set(range(len(terms))).difference(estimable(design))
    if not lost:
        return
    term = min(lost)
    if estimable(design[:, [0, term]]) == [0]:
        raise InputError(
            f"{name}: {terms[term]} is constant: {design[0, term]:g} at every fitted site. Remove it from the formula."
        )
    centred = design[:, 1 : term + 1] - design[:, 1 : term + 1].mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0)
    weights = np.abs(np.linalg.lstsq(centred[:, :-1], centred[:, -1])[0])
    partners = [terms[1 + other] for other in np.flatnonzero(weights > 1e-6 * weights.max())]
    raise InputError(
        f"{name}: {terms[term]} is collinear with {listed(partners)} at the fitted sites. "
        "Remove one of them from the formula. For powers of a covariate far from 0, use poly() or scale()."
    )
