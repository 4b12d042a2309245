"""Generates text from distilgpt2 with a key-value cache. One compiled program serves the prompt and every later token.

pip install torch transformers onnxscript
python generate_text.py [PROMPT]

The first run exports the model to distilgpt2-cached.onnx in the current directory.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tenlift as tl
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

REPOSITORY = "distilbert/distilgpt2"


class WithPlainCache(torch.nn.Module):
    """A language model whose cache goes in and out as plain tensors: a key and a value for each layer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def export(model: Any, path: Path) -> None:
    config, varies = model.config, torch.export.Dim.DYNAMIC
    past = [torch.zeros(1, config.n_head, 5, config.n_embd // config.n_head) for _ in range(2 * config.n_layer)]
    example = (torch.zeros(1, 3, dtype=torch.int64), past)
    shapes = ({1: varies}, [{2: varies}] * len(past))
    torch.onnx.export(WithPlainCache(model).eval(), example, path, dynamic_shapes=shapes, verbose=False)


def empty_cache(program: tl.Program) -> list[np.ndarray]:
    shapes = ([0 if isinstance(size, str) else size for size in port.shape or ()] for port in program.inputs[1:])
    return [np.zeros(shape, np.float32) for shape in shapes]


def generate(
    step: Callable[..., Sequence[np.ndarray]], cache: list[np.ndarray], tokens: list[int], count: int
) -> Iterator[int]:
    """The likeliest next token, `count` times over."""
    for _ in range(count):
        logits, *cache = step(np.array([tokens]), *cache)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


if __name__ == "__main__":
    path, prompt = Path("distilgpt2-cached.onnx"), " ".join(sys.argv[1:]) or "The history of the compiler begins"
    if not path.exists():
        export(AutoModelForCausalLM.from_pretrained(REPOSITORY), path)
    tokenizer, program = AutoTokenizer.from_pretrained(REPOSITORY), tl.load(path)
    print(prompt, end="")
    for token in generate(program, empty_cache(program), tokenizer.encode(prompt), 40):
        print(tokenizer.decode([token]), end="", flush=True)
    print()
