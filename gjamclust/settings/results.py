"""The settings of what is read from a finished run."""

from dataclasses import dataclass
from typing import Any

from gjamclust.settings.declare import Settings, setting


@dataclass(frozen=True)
class PartitionSettings(Settings):
    """Optimal partition."""

    loss: str = setting(
        "vi", str, "Minimise the expected variation of information, or Binder's loss.", choices=("vi", "binder")
    )
    max_clusters: int | None = setting(None, int, "Most clusters in the estimate. Default: no cap.", metavar="K", low=1)


@dataclass(frozen=True)
class SpeciesSettings(Settings):
    """What is known of the species."""

    traits: Any = setting(None, None, "Table of species by traits, for the trait ratios.", metavar="FILE", path=True)
    trait_groups: Any = setting(
        None, None, "TOML file of named lists of traits. Default: all numeric traits as one.", metavar="FILE", path=True
    )
    groups: Any = setting(
        None, None, "Table of species by known groupings, to compare with the clusters.", metavar="FILE", path=True
    )
