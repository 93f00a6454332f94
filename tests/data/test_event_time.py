import numpy as np
import pandas as pd
import pytest

from ctrkit.data.infer import infer_schema, open_training_data
from ctrkit.settings import make_settings
from tests.conftest import click_log, train

rng = np.random.default_rng(0)
ROWS, START = 2000, pd.Timestamp("2025-01-01")
TIMES = START + pd.to_timedelta(rng.integers(10**6, size=ROWS), "s")
OWNERS = rng.integers(150, size=ROWS)
OF_OWNERS = (START - pd.to_timedelta(rng.integers(10**7, size=150), "s"))[OWNERS]


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"seen": TIMES, "birth_date": TIMES, "bought": TIMES.where(OWNERS % 2 == 0)}, "seen"),
        ({"ad_created_at": OF_OWNERS}, None),
        ({"t1": OF_OWNERS, "shop_id": OWNERS}, None),
        ({"created_at": OF_OWNERS, "c3": OWNERS}, None),
        ({"created_at": OF_OWNERS, "user": OWNERS, "t2": TIMES}, "t2"),
        ({"created_at": TIMES, "user": OWNERS}, "created_at"),
        ({"created_at": OF_OWNERS, "request_id": OWNERS}, "created_at"),
        (
            {"created_at": TIMES.sort_values(), "user_seen_at": OF_OWNERS, "user": OWNERS},
            "created_at",
        ),
        ({"ad_bid_updated_at": OF_OWNERS}, None),
        ({"user_local_time": TIMES.sort_values()}, "user_local_time"),
        ({"ad_shown_at": TIMES}, "ad_shown_at"),
        ({"t1": TIMES, "t2": TIMES.sort_values()}, "t2"),
        ({"date": TIMES.floor("D"), "t2": TIMES}, "t2"),
        ({"date": TIMES.floor("D"), "weather": TIMES.day % 4, "day": TIMES.day}, "date"),
    ],
)
def test_the_event_time_is_chosen(columns, time):
    settings = make_settings({})
    assert infer_schema(open_training_data(columns, settings), settings).time == time


@pytest.mark.parametrize(
    "folders", [{"dt": "%Y-%m-%d"}, {"ds": "%Y%m%d", "hour": "%H"}, {"month": "%m", "day": "%d"}]
)
def test_calendar_folders_neither_change_the_split_nor_are_needed(folders, tmp_path):
    log = click_log().assign(ts=TIMES.sort_values().floor("12h") + pd.Timedelta(minutes=5))
    filed = log.assign(**{name: log["ts"].dt.strftime(form) for name, form in folders.items()})
    filed.to_parquet(tmp_path / "log", partition_cols=[*folders, "site"])
    model = train(tmp_path / "log")
    assert model.summary["rows"] == train(log).summary["rows"]
    assert model.evaluate(log)["auc"] > 0.85  # so the folder `site` is a feature


def test_a_date_in_another_zone_repeats_the_time_and_a_due_date_does_not():
    local = (TIMES - pd.Timedelta(hours=8)).floor("D")
    due = local + pd.to_timedelta(OWNERS % 30, "D")
    kinds = {
        c.name: c.kind for c in train(click_log().assign(ts=TIMES, day=local, due=due)).columns
    }
    assert (kinds["day"], kinds["due"]) == ("ignored", "timestamp")
