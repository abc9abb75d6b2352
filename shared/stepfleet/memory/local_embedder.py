"""An ONNX embedding model, run in this process by fastembed."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError

if TYPE_CHECKING:
    from fastembed import TextEmbedding

# ONNX spreads one batch over the cores by itself. More threads would only take more memory.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="stepfleet-embed")


class LocalEmbedder:
    def __init__(self, model_id: str) -> None:
        self._model_id = model_id

    async def embed(self, ctx: Context, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        def work() -> list[Any]:
            model = _load(self._model_id)
            return list(model.query_embed(texts) if query else model.passage_embed(texts))

        return await asyncio.get_running_loop().run_in_executor(_THREAD, work)


@cache
def _load(model_id: str) -> TextEmbedding:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    listed = {each["model"].lower() for each in TextEmbedding.list_supported_models()}
    if model_id.lower() not in listed:
        # The size is only for fastembed's own listing; the model's output decides it.
        source = ModelSource(hf=model_id)
        TextEmbedding.add_custom_model(model_id, PoolingType.MEAN, True, source, dim=0)
    try:
        return TextEmbedding(model_id)
    except Exception as error:
        advice = "Check its name, and that the worker reaches Hugging Face."
        reason = f"Embedding model {model_id} could not be loaded: {error} {advice}"
        raise RunError("provider_error", reason) from error
