"""Sentence embeddings from an ONNX model, on this machine."""

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from evalrun.core.errors import UsageError, clip

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")


def require_extra() -> None:
    try:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import huggingface_hub  # noqa: F401
        import onnxruntime  # noqa: F401
        import tokenizers  # noqa: F401
    except ImportError:
        raise UsageError(
            "embeddings need the `local` extra. In a clone of evalrun, run: pip install '.[local]' "
            "(or: pip install 'evalrun[local] @ git+URL', with the repository's URL)."
        ) from None


def load(model: str | None, folder: Path) -> "Embedder":
    require_extra()
    name = model or DEFAULT_MODEL
    return _load(name, (folder / name).resolve())


@cache
def _load(name: str, folder: Path) -> "Embedder":
    try:
        if folder.is_dir():
            weights = next(
                (folder / file for file in _WEIGHTS if (folder / file).exists()), folder / _WEIGHTS[0]
            )
            return Embedder(str(weights), str(folder / "tokenizer.json"))
        return Embedder(_download(name, _WEIGHTS[0]), _download(name, "tokenizer.json"))
    except Exception as error:  # the hub's client and the runtime each raise their own kinds
        raise UsageError(
            f"the model '{name}' cannot be loaded ({clip(' '.join(str(error).split()), 160)}). "
            f"Name a Hugging Face repository or a folder that holds {_WEIGHTS[0]} and tokenizer.json."
        ) from None


def _download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Once it is here, a run makes no request, and the model cannot change under a gate.
    cached = try_to_load_from_cache(repository, file)
    return cached if isinstance(cached, str) else hf_hub_download(repository, file)


class Embedder:
    def __init__(self, weights: str, tokenizer: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._truncation = Truncation(MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one short text gains nothing from more
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._remembered = lru_cache(maxsize=4096)(self.embed)  # pairing lists compares each text often

    def embed(self, text: str) -> Any:
        """A unit vector. Texts go one at a time: in a quantized model, a batch's rows change each other."""
        import numpy

        text = text.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
        encoded = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        arrays = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
        }
        feed = {name: numpy.array([arrays[name]], dtype=numpy.int64) for name in self._inputs}
        vector = self._session.run(None, feed)[0][0].astype(float).mean(axis=0)
        return vector / numpy.linalg.norm(vector)

    def similarity(self, a: str, b: str) -> float:
        return float(self._remembered(a) @ self._remembered(b))
