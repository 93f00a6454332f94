"""Damage to a model file or a checkpoint, with and without checksums that reveal it."""

import copy
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import CtrkitError, ModelFileError, Scorer
from ctrkit.cli.inspection import inspect_model
from ctrkit.ensemble import artifact
from tests.conftest import click_log, train

RELEASED = Path(__file__).parents[1] / "formats" / "released"
ROWS = pd.read_csv(RELEASED / "rows.csv")
KINDS = ["every-kind", "ensemble", "history", "hashing", "position-calibrated", "esmm"]
# They do not index anything, or any of their values is in range.
FREE_ARRAYS = {"counts", "keys", "digests", "text", "network", "learned"}


def state_of(kind, folder):
    ctrkit.load(RELEASED / f"1-{kind}.ctr").save(folder / "whole.ctr")
    return artifact.read(folder / "whole.ctr")


def places(tree, place=()):
    """The path to each node below the root."""
    for key in tree if isinstance(tree, dict) else range(len(tree) if type(tree) is list else 0):
        yield (*place, key)
        yield from places(tree[key], (*place, key))


def rewritten(state, place, value, path):
    """With valid checksums. An Ellipsis removes the node."""
    state = copy.deepcopy(state)
    parent = reduce(getitem, place[:-1], state)
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    artifact.write(state, path)
    return path


def with_cell(array, value, rng):
    changed = array.copy()
    changed.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
    return changed


def use(path):
    """Either the file is refused, or nothing but one of ctrkit's errors follows."""
    with suppress(ModelFileError):
        inspect_model(path)
    try:
        model = ctrkit.load(path)
    except ModelFileError:
        return
    with suppress(CtrkitError):
        model._repr_html_()
        model.predict(ROWS)
        model.contributions(ROWS[:2], references=1)
        model.update(ROWS, quiet=True, max_table_rows=100)


def flipped(whole, at, bits):
    return whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :]


def header_size(whole):
    return 8 + int.from_bytes(whole[:8], "little")


def test_any_changed_byte_is_refused(tmp_path):
    path = tmp_path / "m.ctr"
    state = {"name": "é", "rate": 0.25, "rows": [np.zeros((2, 3), "f"), np.empty((0, 2), "i")]}
    artifact.write(state, path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        # These leave the header well formed: another format, another type, other white space.
        for bits in (1, {ord("2"): 3, ord("F"): 15, ord(" "): 42}.get(whole[at], 128)):
            path.write_bytes(flipped(whole, at, bits))
            with pytest.raises(ModelFileError):
                artifact.read(path, mapped=at % 2)


@pytest.mark.parametrize("read", [ctrkit.load, inspect_model, Scorer])
def test_every_reader_refuses_a_changed_header(read, model, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    whole = path.read_bytes()
    for at in [0, 9, *np.random.default_rng(0).integers(header_size(whole), size=30)]:
        path.write_bytes(flipped(whole, at, 1))
        with pytest.raises(ModelFileError):
            read(path)


def test_a_changed_header_of_the_first_format_gives_no_raw_error(tmp_path):
    whole, path = (RELEASED / "1-every-kind.ctr").read_bytes(), tmp_path / "m.ctr"
    for at in np.random.default_rng(0).integers(header_size(whole), size=100):
        path.write_bytes(flipped(whole, at, 1))
        use(path)


@pytest.mark.parametrize("kind", KINDS)
def test_an_array_of_another_shape_or_type_or_out_of_range_is_refused(kind, tmp_path):
    state, rng, tried = state_of(kind, tmp_path), np.random.default_rng(0), set()
    for place in places(state):
        array, role = reduce(getitem, place, state), tuple(k for k in place if type(k) is str)
        is_new = (role := (*role[:3], place[-1])) not in tried
        if not (isinstance(array, np.ndarray) and array.size and is_new) or "learned" in place:
            continue
        tried.add(role)
        wrong = [array[None], np.zeros_like(array, np.float16), np.append(array, array.flat[-1])]
        if array.dtype.kind == "f":
            wrong.append(with_cell(array, np.inf, rng))
        elif not (FREE_ARRAYS & set(place) or "numbers" in _sample_key(state, place)):
            wrong += [with_cell(array, value, rng) for value in (-1, 2**31 - 1)]
        for value in wrong[: 2 if place[-1] == "text" else None]:
            with pytest.raises(ModelFileError):
                ctrkit.load(rewritten(state, place, value, tmp_path / "m.ctr"))


def _sample_key(state, place):
    return state["encoder"]["usual"][place[2]][0] if place[1] == "usual" else ()


@pytest.mark.parametrize(
    ("place", "change"),
    [
        (("settings", "hidden"), lambda _: [100_000, 100_000]),
        (("settings", "embedding_dim"), lambda _: 10**6),
        (("settings", "batch_size"), lambda _: 0),
        (("encoder", "fields", -1, "length"), lambda _: 10**9),
        (("encoder", "fields", -1, "row_of_code"), np.zeros_like),
        (("encoder", "fields", 0, "size"), lambda size: size + 1),
        (("encoder", "fields"), lambda fields: fields[::-1]),
        (("encoder", "coders", "site", "text"), lambda text: np.full_like(text, ord("s"))),
        (("encoder", "coders", "site", "offsets"), lambda offsets: offsets[::-1]),
        (("members", 0, "share"), lambda _: 0.0),
    ],
)
def test_parts_that_contradict_each_other_are_refused(place, change, tmp_path):
    state = state_of("history", tmp_path)
    path = rewritten(state, place, change(reduce(getitem, place, state)), tmp_path / "m.ctr")
    with pytest.raises(ModelFileError, match="damaged"):
        ctrkit.load(path)


@pytest.mark.parametrize("option", ["attention_layers", "head_dim"])
def test_a_models_own_setting_cannot_ask_for_all_memory(option, tmp_path):
    train(click_log(60), model="autoint", epochs=1).save(path := tmp_path / "m.ctr")
    for size in (10**7, 10**12):
        rewritten(artifact.read(path), ("settings", "options", option), size, path)
        with pytest.raises(ModelFileError, match="does not fit its model"):
            ctrkit.load(path)


def mutations(value, rng):
    if isinstance(value, np.ndarray) and value.size:
        cells = [with_cell(value, cell, rng) for cell in (0, 1, -1, 1000)]
        return [*cells, np.zeros_like(value), np.flip(value), value.ravel()[:0], None]
    wrong = [..., None, "", "site", -1, 0, 0.5, 10**9, np.nan, True, [], {}, np.zeros(2)]
    if isinstance(value, list):
        return [*wrong, value[::-1], value + value[:1], value[1:]]
    return [*wrong, value + 1, value - 1] if isinstance(value, int) else wrong


@pytest.mark.parametrize("kind", KINDS)
def test_no_rewritten_file_crashes_or_gives_a_raw_error(kind, tmp_path):
    state, rng = state_of(kind, tmp_path), np.random.default_rng(0)
    every = list(places(state))
    for at in rng.choice(len(every), 50, replace=False):
        choices = mutations(reduce(getitem, every[at], state), rng)
        use(rewritten(state, every[at], choices[rng.integers(len(choices))], tmp_path / "m.ctr"))


def test_a_damaged_checkpoint_is_refused(tmp_path, monkeypatch):
    def run():
        train(click_log(200), epochs=1, out=tmp_path / "m.ctr", resume=True, checkpoint_every=0)

    monkeypatch.setattr("ctrkit.training.checkpoint.Checkpoint.discard", lambda checkpoint: None)
    run()
    path = tmp_path / "m.ctr.checkpoint"
    whole, state = path.read_bytes(), artifact.read(path)
    path.write_bytes(flipped(whole, whole.index(b'rows\\": ') + 8, 1))
    with pytest.raises(ModelFileError, match="damaged"):
        run()
    learner, progress = (next(n for n in state["parts"] if s in n) for s in ("learner", "run"))
    table = state["parts"][learner]["live"]["table"]
    for place, value in (
        (("parts", learner, "live", "table"), table[:1]),
        (("parts", learner, "live", "table"), table * np.nan),
        (("parts", learner, "optimizer"), ...),
        (("parts", progress, "window"), -1),
        (("identity", "settings"), None),
    ):
        rewritten(state, place, value, path)
        with pytest.raises(ModelFileError, match="damaged"):
            run()
