"""Streams a reply from SmolLM2 with 4-bit weights. One program reads the prompt and writes every token.

pip install onnxruntime-genai onnx-ir torch transformers
python generate_text.py [QUESTION]

The first run has ONNX Runtime's builder write the model to the folder smollm2-int4.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tenlift as tl

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(program: tl.Program, prompt: list[int], heads: int, head_size: int, room: int) -> Iterator[int]:
    """The likeliest next token, again and again, until the text fills a cache of `room` tokens."""
    cache = [np.zeros((1, heads, room, head_size), np.float32) for _ in program.inputs[2:]]
    vocabulary = int((program.outputs[0].shape or ())[-1])
    new, length = prompt, len(prompt)
    while length <= room:
        logits = np.empty((1, len(new), vocabulary), np.float32)
        # The cache is among both the inputs and the outputs, so only its new rows are written.
        program.run_into([np.array([new]), np.ones((1, length), np.int64), *cache], [logits, *cache])
        new, length = [int(logits[0, -1].argmax())], length + 1
        yield new[0]


if __name__ == "__main__":
    from transformers import AutoConfig, AutoTokenizer

    folder, question = Path("smollm2-int4"), " ".join(sys.argv[1:]) or "What does a compiler do?"
    if not (folder / "model.onnx").exists():
        builder = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            REPOSITORY,
            "-p",
            "int4",
            "-e",
            "cpu",
        ]
        subprocess.run([*builder, "-o", str(folder), "--extra_options", "hf_token=false"], check=True)
    tokenizer, config = AutoTokenizer.from_pretrained(REPOSITORY), AutoConfig.from_pretrained(REPOSITORY)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
    for token in generate(tl.load(folder / "model.onnx"), prompt, config.num_key_value_heads, config.head_dim, 512):
        if token == tokenizer.eos_token_id:
            break
        print(tokenizer.decode([token]), end="", flush=True)
    print()
