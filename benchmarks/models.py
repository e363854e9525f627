"""The benchmarks' models, each with its rows. Only the demo's two are trained: speed does not depend on the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.peers.predictor import EXAMPLES
from hourscore.examples import mnist, risk

WIDE = [f"f{index:03d}" for index in range(500)]
NUMBERS = risk.FEATURES[:13]
CATEGORIES = {f"c{index:02d}": size for index, size in enumerate([10] * 4 + [1000] * 6 + [20_000] * 3)}
"""Each string column, with the size of its vocabulary."""
PARSED_CATEGORIES = dict(list(CATEGORIES.items())[3:6])
ITEMS = 4_000_000
"""At 64 floats each, a table of 1 GB."""


@dataclass(frozen=True)
class Model:
    name: str
    export: Callable[[Path], object]
    make_rows: Callable[[int, int], pa.Table]
    """From the first row's key, and the count."""
    inputs: dict[str, list[str]]
    key: str = "user_id"
    output: str = "risk"
    width: int = 1
    array_width: int = 0
    rows_per_file: int = 250_000
    tuning_rows: int = 250_000
    batches: tuple[int, ...] = (1024, 4096, 16384)
    """The batch sizes that peers try."""

    @property
    def settings(self) -> dict[str, Any]:
        """Its `[model]` section. The features of a `tf.Example` need no mapping."""
        return {"inputs": {name: columns for name, columns in self.inputs.items() if name != EXAMPLES}}


def _numbers(names: list[str], first: int, rows: int) -> dict[str, Any]:
    values = np.random.default_rng(first).standard_normal((len(names), rows), np.float32)
    return {"user_id": np.arange(first, first + rows)} | dict(zip(names, values, strict=True))


def _words(column: str, numbers: Any) -> list[str]:
    return [f"{column}-{number:x}" for number in numbers]


def _wide_rows(first: int, rows: int) -> pa.Table:
    return pa.table(_numbers(WIDE, first, rows))


def _mixed_rows(first: int, rows: int) -> pa.Table:
    """One string in eleven is not in the vocabulary."""
    chance = np.random.default_rng([first, 1])
    strings = {name: _words(name, chance.integers(size * 1.1, size=rows).tolist()) for name, size in CATEGORIES.items()}
    return pa.table(_numbers(NUMBERS, first, rows) | strings)


def _item_rows(first: int, rows: int) -> pa.Table:
    return risk.make_rows(first, rows).append_column("item", [np.random.default_rng(first).integers(ITEMS, size=rows)])


def _digit_rows(first: int, rows: int) -> pa.Table:
    """Each digit has its key in its first four pixels, so that no two are alike."""
    keys = np.arange(first, first + rows)
    pixels = mnist.digits()[0].take(keys, axis=0, mode="wrap").astype(np.int16)
    pixels[:, :4] = keys.astype("<u4").view(np.uint8).reshape(-1, 4)
    images = pa.FixedSizeListArray.from_arrays(pixels.ravel(), pixels.shape[1])
    return pa.table({"image_id": keys, "pixels": images.cast(pa.list_(pa.int16()))})


def _network(inputs: dict[str, Any], parts: list[Any]) -> Any:
    import keras

    hidden = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    for units in (256, 128, 64):
        hidden = keras.layers.Dense(units, activation="relu")(hidden)
    return keras.Model(inputs, {"risk": keras.layers.Dense(1, activation="sigmoid")(hidden)})


def _mixed_network(categories: dict[str, int]) -> Any:
    import keras

    inputs = {"features": keras.Input((len(NUMBERS),), name="features")}
    parts = [inputs["features"]]
    for name, size in categories.items():
        inputs[name] = keras.Input((), dtype="string", name=name)
        found = keras.layers.StringLookup(vocabulary=_words(name, range(size)))(inputs[name])
        parts.append(keras.layers.Embedding(size + 1, 8)(found))
    return _network(inputs, parts)


def _export_wide(target: Path) -> None:
    import keras

    features = keras.Input((len(WIDE),), name="features")
    _network({"features": features}, [features]).export(str(target), verbose=False)


def _export_lookups(target: Path) -> None:
    _mixed_network(CATEGORIES).export(str(target), verbose=False)


def _export_parsing(target: Path) -> None:
    import keras
    import tensorflow as tf

    network = _mixed_network(PARSED_CATEGORIES)
    spec = dict.fromkeys(NUMBERS, tf.io.FixedLenFeature([], tf.float32))
    spec |= dict.fromkeys(PARSED_CATEGORIES, tf.io.FixedLenFeature([], tf.string))

    def serve(examples: Any) -> Any:
        parsed = tf.io.parse_example(examples, spec)
        features = tf.stack([parsed.pop(name) for name in NUMBERS], axis=1)
        return network(parsed | {"features": features})

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None], tf.string, EXAMPLES)])
    archive.write_out(str(target), verbose=False)


def _export_items(target: Path, size: int) -> None:
    import keras

    inputs = {"features": keras.Input((64,), name="features"), "item": keras.Input((), dtype="int64", name="item")}
    embedded = keras.layers.Embedding(ITEMS, size)(inputs["item"])
    _network(inputs, [inputs["features"], embedded]).export(str(target), verbose=False)


RISK = Model(
    "risk", lambda target: risk.train(target, 1), risk.make_rows, risk.INPUTS, batches=(1024, 4096, 16384, 65536)
)
WIDE_RISK = Model("wide", _export_wide, _wide_rows, {"features": WIDE}, rows_per_file=50_000, tuning_rows=40_000)
LOOKUPS = Model(
    "lookups",
    _export_lookups,
    _mixed_rows,
    {"features": NUMBERS} | {name: [name] for name in CATEGORIES},
    tuning_rows=120_000,
)
PARSING = Model(
    "example", _export_parsing, _mixed_rows, {EXAMPLES: [*NUMBERS, *PARSED_CATEGORIES]}, tuning_rows=120_000
)
CNN = Model(
    "cnn",
    lambda target: mnist.train(target, 1),
    _digit_rows,
    {"hmc_input": ["pixels"]},
    key="image_id",
    output="probabilities",
    width=10,
    array_width=28 * 28,
    rows_per_file=25_000,
    tuning_rows=6_000,
    batches=(32, 128, 512),
)
_ITEM_INPUTS = risk.INPUTS | {"item": ["item"]}
SMALL_TABLE = Model("items", lambda target: _export_items(target, 1), _item_rows, _ITEM_INPUTS)
"""It raises on an item that is not in its table."""
LARGE_TABLE = Model("items-1gb", lambda target: _export_items(target, 64), _item_rows, _ITEM_INPUTS)

MODELS = {model.name: model for model in (RISK, WIDE_RISK, LOOKUPS, PARSING, CNN, SMALL_TABLE, LARGE_TABLE)}
