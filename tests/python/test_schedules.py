"""The automatic schedule, as a list of steps that a user takes, changes and gives back."""

import re

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose
from test_onnx_models import example, long, with_random_weights


def steps_in(dump):
    return {kernel: steps for steps, kernel in re.findall(r"^# schedule: (.*)\nkernel (\w+)", dump, re.MULTILINE)}


def assert_steps_replay(model):
    automatic = tl.load(model).dump(stage="scheduled")
    schedules = steps_in(automatic)
    assert len(schedules) == automatic.count("\nkernel ") > 5
    assert tl.load(model, schedules=schedules).dump(stage="scheduled") == automatic
    assert tl.load(model, schedules=dict.fromkeys(schedules, "")).dump(stage="scheduled") != automatic


def test_the_steps_of_resnet_50_replay():
    assert_steps_replay(with_random_weights("resnet50"))


@long
def test_the_steps_of_minilm_replay():
    embed = example("embed_sentences.py")
    assert_steps_replay(embed["hf_hub_download"](embed["REPOSITORY"], "onnx/model.onnx"))


def test_a_changed_tile_is_compiled():
    a, b = np.random.default_rng(0).standard_normal((2, 96, 96), np.float32)
    ((kernel, steps),) = steps_in(tl.jit(tl.matmul).dump(a, b, stage="scheduled")).items()
    changed = tl.jit(tl.matmul, schedules={kernel: steps.replace("unroll(k, 4)", "unroll(k, 3)")})
    assert "unrolled(3)" in changed.dump(a, b, stage="scheduled")
    assert_allclose(changed(a, b), a @ b, atol=1e-4)
    with pytest.raises(tl.Error, match="parallelize"):
        tl.jit(tl.matmul, schedules={kernel: "parallelize(k)"})(a, b)
