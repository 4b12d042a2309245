"""Which threads compiled code runs on."""

from typing import Any


def thread_options(count: int) -> dict[str, Any]:
    return {"threads": count}
