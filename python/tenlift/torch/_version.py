"""Refuses a PyTorch that is too old, before anything imports a name that it lacks."""

import torch

from .._errors import Error

OLDEST = "2.7"

# The first two numbers alone are compared, so that a nightly build counts as its release.
if tuple(map(int, torch.__version__.split(".")[:2])) < tuple(map(int, OLDEST.split("."))):
    raise Error(f"tenlift needs PyTorch {OLDEST} or later, and this is {torch.__version__}", "unsupported")
