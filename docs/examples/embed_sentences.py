"""Ranks sentences by their similarity to a query, with the ONNX file of all-MiniLM-L6-v2.

pip install huggingface_hub tokenizers
python embed_sentences.py [QUERY SENTENCE...]
"""

import sys

import numpy as np
import tenlift as tl
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DEFAULT = [
    "How do I make bread?",
    "The train leaves at noon.",
    "Knead the dough and bake it for forty minutes.",
    "Compilers turn programs into machine code.",
    "She bought butter and jam at the market.",
]


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def pool(states: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each sentence's tokens, scaled to length 1."""
    total = (states * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def rank(query: str, sentences: list[str]) -> list[tuple[float, str]]:
    model = tl.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    inputs = tokenize([query, *sentences])
    vectors = pool(model.run(inputs)["last_hidden_state"], inputs["attention_mask"])
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), sentences, strict=True), reverse=True)


if __name__ == "__main__":
    query, *sentences = sys.argv[1:] or DEFAULT
    for similarity, sentence in rank(query, sentences):
        print(f"{similarity:6.3f}  {sentence}")
