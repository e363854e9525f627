"""Times the language engine alone, without Spark, beside transformers' own batching, and compares the answers.

python -m benchmarks.language_engine HuggingFaceTB/SmolLM2-135M-Instruct
python -m benchmarks.language_engine random-qwen3 --gpu 0 --rows 2048 --batches 1 4 256 1024 2048
"""

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from benchmarks.peers import transformers_answers
from benchmarks.prompts import SENTENCES, WORKLOADS, texts_of
from model_registry.language import checkpoint, kind
from model_registry.language.settings import GenerateSettings


def save_random_qwen3(folder: Path) -> Path:
    """Qwen3-0.6B's shape with random weights, and a tokenizer trained on the workload, for a machine with no hub."""
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([*SENTENCES, *(str(w.prompt) for w in WORKLOADS.values())], min_frequency=1)
    trained.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    # Every token that the model can choose needs a spelling, or different answers would read the same.
    trained.add_tokens([f"[{number}]" for number in range(trained.get_vocab_size(), 151_936)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="<|im_end|>")
    tokenizer.chat_template = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        vocab_size=151_936,
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    return folder


def peer(model: Any, tokenizer: Any, settings: GenerateSettings, texts: list[str], batch: int) -> list[str]:
    answer = partial(transformers_answers.answer, model, tokenizer, settings.model_dump())
    return [text for start in range(0, len(texts), batch) for text in answer(texts[start : start + batch])]


def timed(answer: Callable[[], list[str]]) -> tuple[list[str], str]:
    """The answers and their rate. On a machine that is busy with other work, only the rate by CPU time holds."""
    start, start_cpu = time.perf_counter(), time.process_time()
    answers = answer()
    wall_s, cpu_s = time.perf_counter() - start, time.process_time() - start_cpu
    return answers, f"{len(answers) / wall_s:.1f} prompts/s, {len(answers) / cpu_s:.2f} per CPU second"


def count_equal(these: list[str], those: list[str]) -> str:
    return f"{sum(a == b for a, b in zip(these, those, strict=True))} of {len(those)} answers equal"


@contextmanager
def scarce_memory(gpu: int) -> Iterator[None]:
    """Leaves torch 1 GiB more than it holds, so that batches must be halved."""
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(gpu).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(gpu) + 2**30) / total, gpu)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, gpu)


def compare(source: Path, scratch: Path, name: str, options: argparse.Namespace) -> None:
    settings, texts = WORKLOADS[name], texts_of(name, options.rows)
    rows = pa.record_batch({"review": texts})
    resources: dict[str, Any] = {"threads": options.threads, "gpus": options.gpu}
    built = scratch / name
    built.mkdir()
    build = kind.vet(source, built, rows, settings, **resources)
    loaded = kind.load(built if any(built.iterdir()) else source, build, settings, **resources)
    lengths = loaded.score(pa.record_batch({"review": [min(texts, key=len), max(texts, key=len)]})).outputs
    print(f"{name}: {len(texts)} prompts, from and to {lengths['prompt_tokens'].to_pylist()} tokens")
    ours, rate = timed(lambda: loaded.score(rows).outputs["text"].to_pylist())
    print(f"  hourscore ({build.engine}): {rate}; {len(set(ours))} distinct answers")
    print(f"  vetting expected {build.rows_per_s:.1f} prompts/s")
    if options.gpu:
        with scarce_memory(int(options.gpu[0])):
            again, rate = timed(lambda: loaded.score(rows).outputs["text"].to_pylist())
        print(f"  hourscore, with 1 GiB beside its weights: {rate}; {count_equal(again, ours)}")

    torch.set_num_threads(options.threads)
    model, tokenizer = transformers_answers.load(str(source))
    model.to(f"cuda:{options.gpu[0]}" if options.gpu else "cpu")
    peer(model, tokenizer, settings, texts[:2], 2)
    for batch in options.batches:
        some = texts[: max(batch, options.peer_rows)]
        theirs, rate = timed(partial(peer, model, tokenizer, settings, some, batch))
        print(f"  transformers, batches of {batch}: {rate}; {count_equal(theirs, ours[: len(some)])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder, a hub name, or random-qwen3")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--peer-rows", type=int, default=128, help="transformers is timed on the first of the rows")
    parser.add_argument("--batches", type=int, nargs="*", default=[4, 32, 64, 128])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--gpu", nargs=1, default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.model == "random-qwen3":
            source = save_random_qwen3(scratch / "source")
        else:
            source = checkpoint.fetch(options.model, None, scratch / "source")
        for workload in options.workloads:
            compare(source, scratch, workload, options)


if __name__ == "__main__":
    main()
