"""Loads the modules that need the SDK, which takes a second, while other work goes on."""

import asyncio
import os
from importlib import import_module
from typing import Any


async def load(module: str) -> Any:
    # The SDK's own tracing is deprecated, warns on import, and has no other switch.
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    return await asyncio.to_thread(import_module, module)
