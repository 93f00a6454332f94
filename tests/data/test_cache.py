import numpy as np
import pytest

from ctrkit._runtime.files import scratch_file
from ctrkit.data import cache
from ctrkit.features.rows import TIME, Rows, list_array

ROWS = 5000
INDEX, ITEMS = ("index", ""), ("items", "")


@pytest.fixture
def filled(monkeypatch):
    monkeypatch.setattr(cache, "WINDOW_CELLS", 2000)
    index = np.arange(ROWS, dtype=np.int32)
    items = list_array(index % 4, np.repeat(index, index % 4))
    rows = Rows({INDEX: index, ITEMS: items, TIME: index.astype(np.float32)})

    def fill(block):
        stored = cache.RowCache(scratch_file(None), np.random.default_rng(0))
        for start in range(0, ROWS, block):
            stored.append(rows.slice(start, start + block))
        return stored

    return fill


def test_an_epoch_holds_every_row_once_with_its_own_list(filled):
    rows = Rows.concatenate(list(filled(700).windows(np.random.default_rng(1))))
    assert sorted(rows[INDEX]) == list(range(ROWS))
    assert rows[ITEMS].to_pylist() == [[index] * (index % 4) for index in rows[INDEX]]


def test_every_window_samples_the_whole_of_a_sorted_input(filled):
    windows = list(filled(700).windows(np.random.default_rng(1)))
    assert len(windows) > 10
    for rows in windows:
        assert abs(rows[INDEX].mean() - ROWS / 2) < 0.03 * ROWS
        assert abs(np.corrcoef(rows[INDEX], np.arange(len(rows)))[0, 1]) < 0.25


def test_the_order_depends_on_the_seed_and_not_on_how_the_input_was_cut(filled):
    def order(block, seed):
        windows = filled(block).windows(np.random.default_rng(seed))
        return np.concatenate([rows[INDEX] for rows in windows]).tolist()

    assert order(33, seed=1) == order(ROWS, seed=1) != order(ROWS, seed=2)


def test_a_filter_on_time(filled):
    rows = Rows.concatenate(list(filled(700).windows(where=cache.Cut(TIME, 4000, later=True))))
    assert sorted(rows[INDEX]) == list(range(4000, ROWS))


def test_a_column_is_rewritten_in_place(filled):
    stored = filled(700)
    stored.rewrite(TIME, lambda rows: -rows[INDEX].astype(np.float32))
    rows = Rows.concatenate(list(stored.windows()))
    assert (rows[TIME] == -rows[INDEX]).all()
    assert rows[ITEMS].to_pylist() == [[index] * (index % 4) for index in rows[INDEX]]
