#!/usr/bin/env python3
"""Check the serve example against PyTorch, and measure it beside ONNX Runtime.

Needs numpy, huggingface_hub, onnxruntime, torch and transformers. ONNX Runtime gets its tokens ready made, its import
is not timed, and it counts with the better of two uses of the processors: one request at a time, or one on each.
"""

import argparse
import concurrent.futures
import json
import os
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime
from numpy.typing import NDArray

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
MOST_TOKENS = 512
TOLERANCE = 1e-5
STARTS = 5
TEXTS = [
    "Un café à Zürich coûte 5€ — 日本では?",
    "It's UNbelievably\twell-tokenised, isn't it?",
    "x" * 101,
    "so " * 600,
]


class Subject:
    """The example's command, and sentences of a chosen number of tokens."""

    def __init__(self, command: str, folder: pathlib.Path) -> None:
        self.command = [*shlex.split(command), str(folder)]
        self.ids = {piece: index for index, piece in enumerate((folder / "vocab.txt").read_text().splitlines())}
        self.words = [piece for piece in self.ids if piece.isascii() and piece.isalpha()]
        self.random = np.random.default_rng(0)

    def sentences(self, lengths: Iterable[int]) -> list[str]:
        return [" ".join(self.words[i] for i in self.random.integers(len(self.words), size=n - 2)) for n in lengths]

    def tokens(self, sentence: str) -> NDArray[np.int64]:
        return np.array([[self.ids[piece] for piece in ("[CLS]", *sentence.split(), "[SEP]")]])

    def run(self, option: str, sentences: list[str], *more: str) -> str:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write("".join(f"{sentence}\n" for sentence in sentences))
            file.flush()
            return subprocess.check_output([*self.command, option, file.name, *more], text=True)

    def load(self, sentences: list[str], requests: int) -> Any:
        return json.loads(self.run("--load", sentences, "--requests", str(requests), "--timeout", "3600"))


def onnx_embedder(path: str, threads: int) -> Callable[[NDArray[np.int64]], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def embed(ids: NDArray[np.int64]) -> Any:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        total = session.run(None, inputs)[0][0].sum(axis=0)
        return total / np.linalg.norm(total)

    return embed


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def accuracy(subject: Subject, _: argparse.Namespace) -> bool:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    sentences = subject.sentences([2, 3, 7, 16, 37, 100, 255, 511, 512]) + TEXTS
    worst = 0.0
    for sentence, line in zip(sentences, subject.run("--embed", sentences).splitlines(), strict=True):
        with torch.no_grad():
            inputs = tokenizer(sentence, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
            expected = torch.nn.functional.normalize(model(**inputs).last_hidden_state.mean(dim=1))[0].numpy()
        worst = float(np.maximum(worst, np.abs(json.loads(line)["embedding"] - expected).max()))
    print(f"largest difference from PyTorch, 2 to {MOST_TOKENS} tokens: {worst:.1e}")
    return worst <= TOLERANCE


def start(subject: Subject, _: argparse.Namespace) -> bool:
    path = huggingface_hub.hf_hub_download(*ONNX_MODEL)
    sentences = subject.sentences([16])
    ours, theirs = [], []
    for _repeat in range(STARTS):
        ours.append(seconds(lambda: subject.run("--embed", sentences)))
        begun = time.perf_counter()
        embed = onnx_embedder(path, processors())
        embed(subject.tokens(sentences[0]))
        theirs.append(time.perf_counter() - begun)
        del embed
    print(f"first answer: {min(ours) * 1e3:.0f} ms for our whole process, {min(theirs) * 1e3:.0f} ms for ONNX Runtime")
    print(f"  {min(theirs) / min(ours):.2f} times as quick")
    return True


def throughput(subject: Subject, options: argparse.Namespace) -> bool:
    path = huggingface_hub.hf_hub_download(*ONNX_MODEL)
    # Each doubling of the length is as likely as any other.
    lengths = np.rint(2 ** subject.random.uniform(1, np.log2(MOST_TOKENS), options.requests)).astype(int)
    sentences = subject.sentences(lengths)
    tokens = [subject.tokens(sentence) for sentence in sentences]
    rates = []
    for threads in (1, processors()):
        embed = onnx_embedder(path, threads)
        embed(tokens[int(lengths.argmax())])
        with concurrent.futures.ThreadPoolExecutor(processors() // threads) as pool:
            begun = time.perf_counter()
            list(pool.map(embed, tokens))
            rates.append(len(tokens) / (time.perf_counter() - begun))
    report = subject.load(sentences, len(sentences))
    ours, first_pass = report["requests_per_second"], report["first_pass_requests_per_second"]
    print(f"requests a second, mixed lengths: {ours:.1f} for us, {max(rates):.1f} for ONNX Runtime")
    print(f"  {ours / max(rates):.2f} times; {first_pass / max(rates):.2f} while compiling {len(set(lengths))} lengths")
    print_burden(report)
    return True


def memory(subject: Subject, options: argparse.Namespace) -> bool:
    report = subject.load(subject.sentences(list(range(2, 10)) * 25), options.short_requests)
    sizes = " ".join(str(size >> 20) for size in report["resident_bytes"])
    print(f"MiB resident over {options.short_requests} short requests: {sizes}")
    print_burden(report)
    return True


def print_burden(report: Any) -> None:
    most, longest = report["most_processor_seconds_of_a_request"], report["longest_sleeping_poll_seconds"]
    print(f"  on tokio's threads, with 100 clients: at most {most * 1e3:.2f} ms of processor time for a request")
    print(f"  {report['sleeping_polls']} polls slept, for at most {longest * 1e3:.2f} ms")


def processors() -> int:
    return len(os.sched_getaffinity(0))


def main() -> int:
    parts = {part.__name__: part for part in (start, throughput, memory, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="what export.py wrote")
    parser.add_argument("--command", default="target/release/examples/serve")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--requests", type=int, default=2000, help="how many of mixed lengths")
    parser.add_argument("--short-requests", type=int, default=100_000)
    options = parser.parse_args()
    subject = Subject(options.command, options.folder)
    return 0 if all([parts[name](subject, options) for name in options.only]) else 1


if __name__ == "__main__":
    sys.exit(main())
