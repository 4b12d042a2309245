"""Whole networks and the examples, against ONNX Runtime. Those that download weights need `TENLIFT_LONG=1`."""

import os
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import tenlift as tl
from onnx import numpy_helper
from onnx_support import assert_same, session

LONG = bool(os.environ.get("TENLIFT_LONG"))
long = pytest.mark.skipif(not LONG, reason="it is slow or downloads a model; set TENLIFT_LONG=1")
CLASSIC = Path(onnx.__file__).parent / "backend/test/data/light"
SMALL = ["inception_v1", "shufflenet", "squeezenet"]
LARGE = ["bvlc_alexnet", "densenet121", "inception_v2", "resnet50", "vgg19", "zfnet512"]


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parents[2] / "docs/examples" / name))


def with_random_weights(name: str) -> bytes:
    """A classic network, whose weights are all one constant, with He-scaled ones and without its last softmax."""
    model, generator = onnx.load(CLASSIC / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    positive = {node.input[at] for node in graph.node if node.op_type == "BatchNormalization" for at in (1, 4)}
    factors = {node.input[1] for node in graph.node if node.op_type == "Mul"}
    positive |= {node.input[0] for node in graph.node if node.output[0] in factors}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = constants[node.input[0]]
        if node.output[0] in positive:
            weight = generator.random(shape, np.float32) + np.float32(0.5)
        else:
            spread = np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else 0.3
            weight = generator.standard_normal(shape, np.float32) * np.float32(spread)
        graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].op_type = "Identity"
        graph.node[-1].ClearField("attribute")
    model.ir_version = 7
    return model.SerializeToString()


@pytest.mark.parametrize("name", [*SMALL, *(pytest.param(name, marks=long) for name in LARGE)])
def test_classic_network(name: str) -> None:
    file = with_random_weights(name)
    program, reference = tl.load(file), session(file)
    generator, (port,) = np.random.default_rng(1), program.inputs
    first, second = ({port.name: generator.standard_normal(port.shape, np.float32)} for _ in range(2))
    expected = reference.run(None, first)
    assert_same(list(program.run(first).values()), expected, 1e-4)
    # The comparison would prove little if the output hardly depended on the image.
    assert np.abs(expected[0] - reference.run(None, second)[0]).max() > 1e-3 * np.abs(expected[0]).max()


@long
def test_sentences_are_ranked_by_meaning() -> None:
    embed = example("embed_sentences.py")
    query, *sentences = embed["DEFAULT"]
    assert [sentence.split()[0] for _, sentence in embed["rank"](query, sentences)[:2]] == ["Knead", "She"]


@long
def test_minilm_and_its_quantised_form() -> None:
    embed = example("embed_sentences.py")
    subjects = ["The old dog", "A compiler", "My neighbour's daughter", "Nobody in the whole of the city council"]
    endings = ["slept.", "ate bread at noon.", "reads the news.", "won't explain why it rains so much here!", "fell"]
    for name in ("model", "model_quantized"):
        path = embed["hf_hub_download"](embed["REPOSITORY"], f"onnx/{name}.onnx")
        program, reference = tl.load(path), session(path)
        for inputs in (embed["tokenize"]([f"{subject} {ending}"]) for subject in subjects for ending in endings):
            found, expected = list(program.run(inputs).values()), reference.run(None, inputs)
            ours, theirs = (embed["pool"](states[0], inputs["attention_mask"])[0] for states in (found, expected))
            assert ours @ theirs >= 0.995
            if name == "model":
                assert_same(found, expected, 1e-4)
        assert program.specializations == 1


@pytest.mark.parametrize("size", ["tiny", pytest.param("published", marks=long)])
def test_text_is_generated_with_a_cache_by_one_program(size: str, tmp_path: Path) -> None:
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("onnxscript")
    text, path = (
        runpy.run_path(str(Path(__file__).parents[2] / "benches/compare/cached_gpt.py")),
        tmp_path / "model.onnx",
    )
    if size == "tiny":
        transformers.set_seed(0)
        config = transformers.GPT2Config(vocab_size=500, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3)
        text["export"](transformers.GPT2LMHeadModel(config), path)
    else:
        text["export"](transformers.AutoModelForCausalLM.from_pretrained(text["REPOSITORY"]), path)
    program, reference = tl.load(path), session(path)

    def reference_step(*arrays: np.ndarray) -> list[np.ndarray]:
        return reference.run(None, {port.name: array for port, array in zip(program.inputs, arrays, strict=True)})

    def generate(step: Any) -> list[int]:
        shapes = ([0 if isinstance(size, str) else size for size in port.shape] for port in program.inputs[1:])
        cache, new, tokens = [np.zeros(shape, np.float32) for shape in shapes], [464, 290, 286, 262], []
        for _ in range(24):
            logits, *cache = step(np.array([new]), *cache)
            new = [int(logits[0, -1].argmax())]
            tokens += new
        return tokens

    tokens = generate(program)
    assert tokens == generate(reference_step)
    assert len(set(tokens)) > 4
    assert program.specializations == 1
