"""The quick reader of long columns agrees with Arrow's cast, which reads short ones."""

import numpy as np
import pyarrow as pa
import pytest

from ctrkit.features.cells import CellError
from ctrkit.features.decimals import read_decimals
from ctrkit.features.numbers import as_numbers, numbers_and_words

ABSENT = [None, "", "NA", "null", "?", "\\N", "-nan", " n/a"]
ODD = ["+5", "5.", "-.5", "1e3", " 7", "8 ", "007", "inf", "$3.50", "12%", "9" * 15, "9" * 17]


def decimals(count):
    rng = np.random.default_rng(0)
    sizes = rng.normal(size=count) * 10.0 ** rng.integers(-4, 9, count)
    return [f"{size:.{rng.integers(12)}f}" for size in sizes]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_long_and_short_columns_are_read_alike(kind):
    cells = pa.array([*ABSENT, *decimals(5000), *ODD, *ABSENT], kind)[3:]
    pieces = [as_numbers(cells[start : start + 500]) for start in range(0, len(cells), 500)]
    np.testing.assert_array_equal(as_numbers(cells), np.concatenate(pieces))
    numbers, is_word = numbers_and_words(cells, False)
    np.testing.assert_array_equal(numbers, np.concatenate(pieces))
    assert not is_word.any()


def test_spellings_of_missing_never_reach_the_slow_reader():
    _, rest = read_decimals(pa.array(["-1.5", *ABSENT] * 200))
    assert rest.null_count == len(rest)


@pytest.mark.parametrize("word", ["-", ".", "-.", "1.2.3", "5+", "1-2"])
def test_a_word_is_found_in_its_row(word):
    cells = pa.array([*decimals(2000), word, "NA"])
    with pytest.raises(CellError, match="is not a number") as caught:
        as_numbers(cells)
    assert [caught.value.row] == [*np.flatnonzero(numbers_and_words(cells, False)[1])] == [2000]
