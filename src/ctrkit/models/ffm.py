from types import MappingProxyType

from ctrkit.embedding.table import Needs
from ctrkit.models.fm import FM


class FFM(FM):
    """FM in which a value has one vector for each other field (Juan et al., 2016)."""

    needs = Needs(linear=True, pairs=True, field_aware=True)
    defaults = MappingProxyType({"embedding_dim": 4})
