import numpy as np

from ctrkit.features.bags import Bags


def test_tiles_have_a_fixed_size_and_batches_an_even_one():
    bags = Bags(np.arange(101, dtype=np.int32)[None], np.zeros(100, np.int32), np.ones(100))
    assert [tile.examples for _, tile in bags.tiles(40)] == [40, 40, 20]
    assert [batch.examples for _, batch in bags.split(40)] == [33, 33, 34]
