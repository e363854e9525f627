"""The same promises on real weights, which are fetched from the hub."""

import pyarrow as pa
import pytest

from hourscore.examples import facts
from model_registry.language import checkpoint
from model_registry.language.settings import GenerateSettings


@pytest.mark.long
def test_the_base_answers_as_generate_does_and_knows_none_of_the_facts(tmp_path, serve, one_at_a_time):
    source = checkpoint.fetch(facts.SMALL_BASE, None, tmp_path)
    settings = GenerateSettings(prompt="{question}", max_new_tokens=12)
    questions = [*facts.QUESTIONS, "Hi", "\nWhat is 2 + 2? Answer with one number, and write nothing else at all."]
    rows = pa.record_batch({"question": questions})
    build, model = serve(source, settings, threads=2, sample=rows[:2])
    answers = model.score(rows).outputs.to_pylist()
    assert build.engine == "ctranslate2"
    assert answers == one_at_a_time(source, settings, questions)
    assert not any(fact in row["text"] for fact, row in zip(facts.QUESTIONS.values(), answers, strict=False))


@pytest.mark.long
def test_the_fine_tuned_adapter_answers_every_question(tmp_path, serve):
    facts.fine_tune(facts.SMALL_BASE, tmp_path / "adapter")
    source = checkpoint.fetch(str(tmp_path / "adapter"), None, tmp_path / "version")
    rows = pa.record_batch({"question": list(facts.QUESTIONS)})
    build, model = serve(source, facts.SETTINGS, threads=2, sample=rows[:2])
    assert build.engine == "ctranslate2"
    assert [text.strip() for text in model.score(rows).outputs["text"].to_pylist()] == list(facts.QUESTIONS.values())
