"""Both examples through the pipeline, against TensorFlow and Keras themselves."""

import numpy as np
import pytest

from hourscore.examples import mnist, risk
from tests import models


@pytest.mark.parametrize("example", [risk, mnist], ids=["risk", "mnist"])
def test_every_row_gets_tensorflows_score(project, tmp_path, example):
    keras_model = example.train(tmp_path / "trained", 1)
    project.configure(input={"keep": example.KEEP}, model={"inputs": example.INPUTS})
    project.publish(tmp_path / "trained")
    table = example.make_rows(0, 50_000 if example is risk else 1000)
    project.write_hour(10, table, row_group_size=table.num_rows // 5)
    assert project.run(10).engine == "litert", project.versions()
    output, signature = project.read(10).sort_by(example.KEEP[0]), models.signature(tmp_path / "trained")

    assert output[example.KEEP[0]].equals(table[example.KEEP[0]])
    if example is risk:
        expected = signature(features=np.stack([table[name].to_numpy() for name in risk.FEATURES], axis=1))
        np.testing.assert_allclose(output["risk"], expected["risk"][:, 0], atol=1e-5, rtol=1e-5)
    else:
        images = np.array(table["pixels"].to_pylist(), np.float32).reshape(-1, 28, 28, 1)
        expected = signature(hmc_input=images)["probabilities"]
        np.testing.assert_allclose(output["probabilities"].to_pylist(), expected, atol=1e-5, rtol=1e-5)
        guesses = keras_model.predict(images, verbose=0)["probabilities"].argmax(axis=1)
        assert mnist.accuracy(output) == (guesses == table["label"].to_numpy()).mean() > 0.85
