"""A generated ad log with readable columns and known effects. No real user is in it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TOPICS = np.array(["sports", "travel", "finance", "games", "food", "fashion", "cars", "music"])
_DEVICES = np.array(["phone", "desktop", "tablet"])
_COUNTRIES = np.array(["US", "DE", "BR", "IN", "JP", "FR"])
_USERS, _ADS, _SITES = 5000, 400, 60
_DAYS = 14


def ad_log(rows: int, seed: int = 0) -> pa.Table:
    """Return impressions in time order. Ads that match an interest or the site get more clicks."""
    rng = np.random.default_rng(seed)

    def popular(count: int) -> np.ndarray:
        odds = rng.permutation(1 / np.arange(10, count + 10))
        return rng.choice(count, rows, p=odds / odds.sum())

    user, ad, site = popular(_USERS), popular(_ADS), popular(_SITES)
    interests = rng.random((_USERS, len(_TOPICS))) < 0.25
    topic = rng.integers(len(_TOPICS), size=_ADS)[ad]
    device = rng.choice(len(_DEVICES), rows, p=[0.6, 0.3, 0.1])
    age = rng.triangular(18, 28, 75, _USERS).astype(int)[user]
    price = rng.lognormal(3, 1, _ADS).round(2)[ad]
    seconds = np.sort(rng.integers(_DAYS * 86400, size=rows))
    logit = (
        -3.3
        + rng.normal(0, 0.5, _ADS)[ad]
        + rng.normal(0, 0.4, _SITES)[site]
        + 1.5 * interests[user, topic]
        + 1.0 * (site % len(_TOPICS) == topic)
        - 0.5 * (np.log(price) - 3) * (device == 0)
        + 0.4 * np.sin(2 * np.pi * (seconds / 86400 - 0.5))
        - 0.015 * (age - 40)
    )
    return pa.table(
        {
            "click": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int8),
            "shown_at": np.datetime64("2025-03-03T00:00:00") + seconds,
            "user_id": 100_000 + user,
            "age": pa.array(age, mask=user % 10 == 0),
            "country": _COUNTRIES[user % len(_COUNTRIES)],
            "interests": pa.array(["|".join(_TOPICS[likes]) for likes in interests]).take(user),
            "device": _DEVICES[device],
            "site": pc.binary_join_element_wise("site", pa.array(site).cast(pa.string()), "-"),
            "ad_id": 7000 + ad,
            "ad_topic": _TOPICS[topic],
            "price": price,
        }
    )
