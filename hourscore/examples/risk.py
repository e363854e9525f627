"""A risk model on synthetic rows: 64 generated features and a made-up label. No real person or account is in it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

FEATURES = [f"f{index:02d}" for index in range(64)]
ROWS = 3_000_000
KEEP = ["user_id"]
INPUTS = {"features": FEATURES}


def features(rows: int, seed: int) -> NDArray[np.float32]:
    """Feature by row."""
    return np.random.default_rng(seed).standard_normal((len(FEATURES), rows), np.float32)


def make_rows(first: int, rows: int) -> pa.Table:
    """Rows with ids from `first`, all distinct."""
    return pa.table(
        {"user_id": np.arange(first, first + rows)} | dict(zip(FEATURES, features(rows, first), strict=True))
    )


def train(target: Path, version: int) -> Any:
    """Exports a 64-256-128-64-1 network. Each version trains for one more epoch."""
    import keras

    keras.utils.set_random_seed(version)
    x = features(40_000, seed=2**40).T
    risk = x[:, :8] @ np.linspace(1, -1, 8) + x[:, 8] * x[:, 9] - 2
    y = np.random.default_rng(0).random(len(x)) < 1 / (1 + np.exp(-risk))
    hidden = inputs = keras.Input((len(FEATURES),), name="features")
    for units in (256, 128, 64):
        hidden = keras.layers.Dense(units, activation="relu")(hidden)
    model = keras.Model(inputs, {"risk": keras.layers.Dense(1, activation="sigmoid")(hidden)})
    model.compile("adam", {"risk": "binary_crossentropy"})
    model.fit(x, {"risk": y}, batch_size=512, epochs=version, verbose=0)
    model.export(str(target), verbose=False)
    return model


def report(output: pa.Table) -> str:
    return f"Scored {output.num_rows:,} synthetic rows. Their mean risk is {output['risk'].to_numpy().mean():.4f}."
