import numpy as np
import pandas as pd
import pytest

import ctrkit


def test_items_that_training_never_saw_are_scored_as_new_ones():
    rng, rows = np.random.default_rng(0), 24_000
    hours = np.sort(rng.uniform(0, 480, rows))
    is_old = rng.random(rows) < 0.4
    # Each fresh item is popular for a few hours. Old ones come back now and then, unclicked.
    log = pd.DataFrame(
        {
            "ts": pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h"),
            "item_id": np.where(is_old, 1000 + rng.integers(1000, size=rows), hours // 3),
            "click": rng.random(rows) < np.where(is_old, 0.03, 0.3),
        }
    )
    model = ctrkit.train(log[:20_000], label="click", members=1, quiet=True)
    assert model.evaluate(log[20_000:])["calibration"] == pytest.approx(1, abs=0.2)
