"""The Python examples of the manual run. The blocks of a page share their names, in order."""

import re
from pathlib import Path

import pytest
import tenlift as tl

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tl.load(b"graph(%x: f32[N, 3]) { %y = relu(%x) return %y }").save("model.onnx")
    text, names = page.read_text(), {"__name__": page.stem}
    if any("torch" in block for block in BLOCK.findall(text)):
        torch = pytest.importorskip("torch")
        # The package's entry point does this, but a checkout that is not installed has none.
        if "tenlift" not in torch.compiler.list_backends():
            from tenlift.torch import backend

            torch._dynamo.register_backend(backend, name="tenlift")
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback give the line of the page.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)
