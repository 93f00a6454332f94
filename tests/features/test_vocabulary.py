import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from ctrkit.features.cells import MISSING
from ctrkit.features.crosses import KeyIndex
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, UNKNOWN_CODE, Hashing, Vocabulary

words = st.text("bcé日1", min_size=1, max_size=11)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick
@given(st.lists(st.lists(words | st.none())))
def test_codes_count_distinct_values_in_order_of_first_sight(blocks):
    vocabulary, seen = Vocabulary(), {}
    for block in blocks:
        expected = [
            seen.setdefault(v, FIRST_CODE + len(seen)) if v else MISSING_CODE for v in block
        ]
        sliced = pa.array(["padding", *block])[1:]
        assert vocabulary.encode(sliced, grow=True).tolist() == expected
    assert Vocabulary.from_state(vocabulary.state()).values().to_pylist() == list(seen)


@quick
@given(st.lists(words, min_size=1))
def test_hashing_is_murmur3(values):
    expected = [FIRST_CODE + murmurhash3_32(value, positive=True) % 1000 for value in values]
    assert Hashing(1000).encode(pa.array(values), grow=False).tolist() == expected


def test_values_whose_hashes_collide_stay_distinct():
    values = pa.array(np.random.default_rng(0).permutation(10**6) * 7919).cast(pa.string())
    assert len({murmurhash3_32(value) for value in values.to_pylist()}) < len(values)
    assert len(np.unique(Vocabulary().encode(values, grow=True))) == len(values)


def test_spellings():
    vocabulary = Vocabulary(pa.array(["42", "7", "007", "1.5"]))

    def codes(*values):
        return vocabulary.encode(pa.array(values), grow=False).tolist()

    assert codes("42", " 42 ", "42.0", "42.00") == [FIRST_CODE] * 4
    assert len(set(codes("7", "007"))) == 2
    assert codes("420", "1.50", "x42.0") == [UNKNOWN_CODE] * 3
    assert set(codes(*MISSING, "NULL", " NaN", None)) == {MISSING_CODE}


@pytest.mark.parametrize("count", range(5))
def test_an_index_of_very_few_keys_keeps_them(count):
    assert KeyIndex(np.arange(count) + 7).keys.tolist() == list(range(7, 7 + count))


@quick
@given(st.lists(st.tuples(words, st.booleans(), st.booleans()), unique_by=lambda row: row[0]))
def test_hidden_values_keep_their_codes_and_get_their_text_back(rows):
    values = pa.array([value for value, _, _ in rows], pa.string())
    is_shown, is_relearned = (np.array([row[at] for row in rows], bool) for at in (1, 2))
    whole, codes = Vocabulary(values), FIRST_CODE + np.arange(len(rows))
    hiding = Vocabulary.from_state(whole.showing(is_shown).state())
    assert hiding.encode(values, grow=False).tolist() == codes.tolist()
    assert hiding.encode(pa.array(["other"]), grow=False).tolist() == [UNKNOWN_CODE]
    assert hiding.digests(codes).tolist() == whole.digests(codes).tolist()
    kept = hiding.keeping(is_relearned).encode(values, grow=False)
    assert kept.tolist() == ((FIRST_CODE - 1 + is_relearned.cumsum()) * is_relearned).tolist()
    hiding.encode(pa.array([None, *values.filter(is_relearned).to_pylist(), "new"]), grow=True)
    expected = [value if shown or relearned else "" for value, shown, relearned in rows]
    assert Vocabulary.from_state(hiding.state()).values().to_pylist() == [*expected, "new"]


def test_hidden_values_whose_32_bit_hashes_collide_stay_distinct():
    values = pa.array(np.arange(10**6)).cast(pa.string())
    hiding = Vocabulary(values).showing(np.zeros(len(values), bool))
    codes = hiding.encode(values, grow=False)
    assert len(np.unique(hiding.hashes(codes))) < len(np.unique(codes)) == len(values)


def test_text_wins_over_an_equal_digest():
    whole = Vocabulary(pa.array(["hidden", "shown"]))
    state = whole.showing(np.array([False, True])).state()
    clashing = Vocabulary.from_state(state | {"digests": whole.digests(np.array([FIRST_CODE + 1]))})
    assert clashing.encode(pa.array(["shown"]), grow=False).tolist() == [FIRST_CODE + 1]
