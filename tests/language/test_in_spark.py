"""A language model as a version of an ordinary pipeline."""

import json
import os
import shutil
import subprocess
import sys
import time

import pyarrow as pa
import pytest

from hourscore.stack.processes import Family
from model_registry.language.settings import GenerateSettings
from tests.language.helpers import edit_json
from tests.project import Project, finish, wait_until

SETTINGS = GenerateSettings(prompt="Q: {question}", max_new_tokens=6)

TWO_JOBS = """
import json, pathlib, sys, tempfile
from pyspark.sql import SparkSession
import hourscore

spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
frame = spark.createDataFrame(list(enumerate(json.loads(sys.argv[2]))), "id int, question string").repartition(2)
jobs = []
for _ in range(2):
    rows = hourscore.score(frame, sys.argv[1], prompt="Q: {question}", max_new_tokens=6).collect()
    # Each load touches its copy in the workers' cache.
    copies = pathlib.Path(tempfile.gettempdir()).glob("hourscore-models-*/*/")
    loads = sorted(path.stat().st_mtime_ns for path in copies)
    jobs.append({"texts": [row.text for row in sorted(rows)], "loads": loads})
print(json.dumps(jobs))
"""


def test_an_hour_is_answered_by_one_worker_and_a_bad_prompt_is_rejected_alone(
    tmp_path, qwen3, questions, one_at_a_time
):
    project = Project(tmp_path)
    generate = SETTINGS.model_dump(exclude_defaults=True)
    project.configure(generate=generate, spark={"partitions": 2, "master": "local[2]"}, input={"max_rejected": 0.2})
    project.publish(qwen3)
    texts = [*questions, None, "why " * 500]
    project.write_hour(10, pa.table({"id": range(len(texts)), "Question": texts}))
    run, most_workers = project.start_run(10), 0
    while run.poll() is None:
        most_workers = max(most_workers, len(project.processes("pyspark.worker")) - 1)
        time.sleep(0.05)
    code, record, errors = finish(run)
    assert (code, record["engine"], record["partitions"], most_workers) == (0, "ctranslate2", 2, 1), errors
    assert project.read(10).drop_columns(["id", "model_version"]).to_pylist() == one_at_a_time(
        qwen3, SETTINGS, questions
    )
    assert project.read(10, "_rejected")["id"].to_pylist() == [len(questions), len(questions) + 1]


def test_an_adapter_that_a_trainer_copies_in_is_sealed_with_its_base_and_brings_its_prompt(
    project, qwen3, questions, one_at_a_time, tmp_path
):
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    base = shutil.copytree(qwen3, tmp_path / "base")
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapter = tmp_path / "models" / "1"
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(adapter)
    (adapter / "prompt.txt").write_text("Q: {question}\n")
    project.configure(model={"settle": "0s"}, generate={"prompt": "{absent}", "max_new_tokens": 6})
    for hour in (10, 11):
        project.write_hour(hour, pa.table({"id": range(len(questions)), "question": questions}))
    assert "Nothing confirms that its copy is complete" in project.run(10).error
    project.run_model_command("promote", 1)
    assert project.run(10).status == "published", project.versions()
    shutil.rmtree(base)
    project.run(11)
    expected = one_at_a_time(qwen3, SETTINGS, questions, adapter)
    assert expected != one_at_a_time(qwen3, SETTINGS, questions)
    assert project.read(11).drop_columns(["id", "model_version"]).to_pylist() == expected


def test_two_jobs_in_one_session_load_the_model_once_and_the_process_exits(qwen3, questions, one_at_a_time, tmp_path):
    family = Family()
    env = os.environ | {"TMPDIR": str(tmp_path), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    argv = [sys.executable, "-c", TWO_JOBS, qwen3, json.dumps(questions)]
    cold, warm = json.loads(subprocess.check_output(argv, env=family.marked(env), timeout=200).splitlines()[-1])
    assert cold["texts"] == [row["text"] for row in one_at_a_time(qwen3, SETTINGS, questions)]
    assert cold["loads"]
    assert warm == cold
    wait_until(lambda: not family.members(), 15)


@pytest.mark.long
def test_a_revoked_checkpoint_that_is_saved_again_is_held(project, tiny, version, questions):
    project.configure(generate=SETTINGS.model_dump(exclude_defaults=True))
    for hour in (10, 11, 12):
        project.write_hour(hour, pa.table({"id": range(len(questions)), "question": questions}))
    for hour, checkpoint in ((10, tiny("llama")), (11, version)):
        project.publish(checkpoint)
        assert project.run(hour).model_version == hour - 9
    project.run_model_command("rollback")
    edit_json(version / "config.json", transformers_version="5.0.0")
    project.publish(version)
    assert project.run(12).model_version == 1
    assert "the scores of the revoked version 2" in project.versions()[-1].reason
