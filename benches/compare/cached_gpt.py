"""Exports GPT-2 with a key-value cache that grows by a token at each call, as PyTorch's exporter writes one."""

from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache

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
