"""The inputs that break other libraries, which other files test in Python, by command line."""

import inspect
from functools import partial
from itertools import count

import pandas as pd
import pytest
from pyarrow import parquet, table

import ctrkit
from ctrkit.io.frames import Frame, as_arrow
from tests.conftest import QUICK
from tests.data import test_inference
from tests.features import test_feature_kinds
from tests.io import test_input
from tests.models import test_models
from tests.training import test_training

CASES = [
    test_training.test_unseen_and_missing_values_use_a_trained_row,
    partial(test_training.test_missing_is_a_value_of_its_own, ["a", "b", None]),
    partial(test_input.test_close_ids_stay_distinct, (16777216, 16777217)),
    partial(test_input.test_close_ids_stay_distinct, ("007", "7")),
    test_training.test_rows_of_weight_zero_move_nothing,
    test_training.test_validation_rows_without_a_click,
    test_training.test_one_seed_gives_one_model_and_leaves_the_callers_state_alone,
    test_training.test_validating_changes_no_weight,
    test_training.test_a_large_penalty_shrinks_the_table,
    test_training.test_a_sorted_log_trains_as_well_as_a_shuffled_one,
    test_input.test_an_id_is_the_same_as_integer_text_or_float,
    test_input.test_a_late_word_among_declared_numbers_names_file_line_column_and_value,
    test_inference.test_useless_and_leaking_columns_are_left_out_unless_declared,
    test_models.test_numbers_of_any_scale_beside_a_category,
    test_models.test_a_row_scores_the_same_alone_after_batch_norm,
    test_models.test_learns_from_fewer_rows_than_a_batch,
    test_models.test_unseen_values_and_empty_lists,
    test_feature_kinds.test_list_items_stay_whole_and_a_rows_score_ignores_its_neighbours,
    test_feature_kinds.test_shared_columns_use_one_row_for_a_value_and_a_new_one_gets_its_own,
]


@pytest.fixture
def train_by_command(cli, tmp_path_factory):
    """Like `conftest.train`, but training, scoring and measuring are all commands on files."""
    folder, numbers = tmp_path_factory.mktemp("commands"), count()

    def saved(data):
        if hasattr(data, "is_file"):
            return data
        columns = {name: as_arrow(values) for name, values in Frame(data).values.items()}
        parquet.write_table(table(columns), path := folder / f"{next(numbers)}.parquet")
        return path

    def run(*words):
        try:
            return cli(*words, "--json")
        except SystemExit as ended:
            raise ended.__context__ from None

    def flag(name, value):
        name = name.replace("_", "-")
        if isinstance(value, bool):
            return f"--{'' if value else 'no-'}{name}"
        value = saved(value) if name == "valid" else value
        return f"--{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"

    def train(data, **settings):
        flags = [flag(*pair) for pair in (QUICK | settings).items() if pair[1] is not None]
        run("train", saved(data), *flags, "--out", out := folder / f"{next(numbers)}.ctr")

        def predict(data):
            run("predict", out, saved(data), "--out", folder / "scores.parquet")
            return pd.read_parquet(folder / "scores.parquet")["probability"].to_numpy()

        model = ctrkit.load(out)
        model.predict, model.evaluate = predict, lambda data: run("evaluate", out, saved(data))
        return model

    return train


@pytest.mark.parametrize("case", CASES, ids=lambda case: getattr(case, "func", case).__name__)
def test_case(case, train_by_command, monkeypatch, tmp_path):
    monkeypatch.setattr(inspect.getmodule(getattr(case, "func", case)), "train", train_by_command)
    offered = {
        "tmp_path": tmp_path,
        "monkeypatch": monkeypatch,
        "variant": {},
        "model": train_by_command(test_input.LOG),
    }
    case(*(offered[name] for name in inspect.signature(case).parameters))
