"""Sentence embeddings through ONNX Runtime, from a model on the Hugging Face Hub or in a folder."""

from __future__ import annotations

import hashlib
import logging
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bt_harness.errors import ConfigurationError
from bt_harness.fitted.archive import Array

DEFAULT_SOURCE = "Xenova/all-MiniLM-L6-v2"
"""English, 23 MB, Apache-2.0."""

_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
_NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 128
_MAX_CHARACTERS = 1000
_REMEMBERED_TEXTS = 50_000
_MOST_THREADS = 8
_SECONDS_TO_CONNECT = 5

_loading = threading.Lock()


class Encoder:
    """Turns texts into unit vectors, whose dot product is their similarity. Threads may share it.

    Attributes:
        source: The model's name on the hub, or its folder.
        fingerprint: A hash of the model's weights.
    """

    def __init__(self, source: str, network: Path, tokenizer: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self.source = source
        with network.open("rb") as file:
            self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        settings = Tokenizer.from_file(str(tokenizer))
        settings.padding = None
        settings.truncation = Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = settings.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._embed = lru_cache(maxsize=_REMEMBERED_TEXTS)(self._run)

    def encode(self, texts: Sequence[str]) -> Array:
        """One row for each text. Only about the first hundred words of a text count."""
        starts = [text[:_MAX_CHARACTERS] for text in texts]
        if len(starts) <= 2:
            return np.array([self._embed(text) for text in starts], np.float32)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            return np.array(list(threads.map(self._embed, starts)), np.float32)

    def _run(self, text: str) -> Array:
        # One text at a time: a quantized network scales a whole batch together, so in a batch a text's
        # vector would depend on its neighbors, and differ between fitting and running.
        tokens = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        return unit(np.atleast_2d(output).mean(axis=0))


def unit(vectors: Array) -> Array:
    """Each row scaled to a length of 1. A row of zeros stays as it is."""
    scaled: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def is_wanted() -> bool:
    """Whether fitting should try embeddings: they are named or installed, and not turned off."""
    setting = os.environ.get("BTH_EMBEDDINGS", "")
    return setting.lower() != "off" and (bool(setting) or _is_installed())


def load_encoder(source: str | None = None) -> Encoder:
    """The encoder of a model, loaded once. The first use of a model on the hub downloads it, and says so.

    Args:
        source: A name on the hub, or a folder. Either holds `tokenizer.json`, and `model.onnx` or
            `model_quantized.onnx`, which may be under `onnx/`. The default is `BTH_EMBEDDINGS`, or else
            `DEFAULT_SOURCE`.

    Raises:
        ConfigurationError: The `embeddings` extra is not installed, or the model cannot be had.
    """
    source = source or _chosen_source() or DEFAULT_SOURCE
    with _loading:
        return _load(source)


def matching_encoder(source: str, fingerprint: str) -> Encoder:
    """The very model that a file was fitted with. `BTH_EMBEDDINGS` may name another place that has it."""
    for place in filter(None, [_chosen_source(), source]):
        encoder = load_encoder(place)
        if encoder.fingerprint == fingerprint:
            return encoder
    raise ConfigurationError(
        f"the embedding model {source} has changed since this file was fitted; "
        "set BTH_EMBEDDINGS to a folder that holds the earlier one, or fit again"
    )


def _chosen_source() -> str | None:
    setting = os.environ.get("BTH_EMBEDDINGS", "")
    return None if setting.lower() in ("", "off") else setting


def _is_installed() -> bool:
    return all(map(find_spec, _PACKAGES))


@cache
def _load(source: str) -> Encoder:
    if not _is_installed():
        raise ConfigurationError(
            "sentence embeddings need an extra: pip install 'meta-bt-harness[embeddings]'"
        )
    try:
        folder = Path(source).expanduser()
        if folder.is_dir():
            return Encoder(str(folder.absolute()), *_in_folder(folder))
        return Encoder(source, *_from_hub(source))
    except Exception as error:  # The three libraries share no base class of errors.
        cause = str(error).strip().partition("\n")[0]
        raise ConfigurationError(
            f"cannot load the embedding model {source} ({cause:.300}); "
            "BTH_EMBEDDINGS may name a folder that holds it"
        ) from error


def _in_folder(folder: Path) -> tuple[Path, Path]:
    for name in _NETWORKS:
        if (folder / name).is_file():
            return folder / name, folder / "tokenizer.json"
    raise FileNotFoundError("the folder has no model.onnx")


def _from_hub(name: str) -> tuple[Path, Path]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    tokenizer = try_to_load_from_cache(name, "tokenizer.json")
    for file in _NETWORKS:
        network = try_to_load_from_cache(name, file)
        if isinstance(network, str) and isinstance(tokenizer, str):
            return Path(network), Path(tokenizer)

    logging.getLogger("bt_harness").warning(
        "downloading the embedding model %s from Hugging Face, once", name
    )
    # Without a network this fails at once, where a download would try again for half a minute.
    get_hf_file_metadata(hf_hub_url(name, "tokenizer.json"), timeout=_SECONDS_TO_CONNECT)
    tokenizer = hf_hub_download(name, "tokenizer.json")
    for file in _NETWORKS:
        try:
            return Path(hf_hub_download(name, file)), Path(tokenizer)
        except RemoteEntryNotFoundError:
            continue
    raise FileNotFoundError("it has no model.onnx")
