"""Llama-architecture safetensors to an 8-bit GGUF file, a tensor at a time and without torch."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray

from fabrica.models.local.vocabulary import Vocabulary

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_Q8_BLOCK = 32
_TEMPERATURE = 0.2  # llama.cpp's 0.8 is too wild for the small models that are worth converting here


@dataclass(frozen=True)
class _Tensor:
    name: str
    file: Path
    offset: int
    kind: str
    shape: tuple[int, ...]

    @property
    def quantization(self) -> Quantization:
        return Quantization.Q8_0 if len(self.shape) == 2 and self.shape[1] % _Q8_BLOCK == 0 else Quantization.F32

    def read(self) -> NDArray[np.float32]:
        values = np.fromfile(self.file, _STORED_AS[self.kind], math.prod(self.shape), offset=self.offset)
        if self.kind == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


class Conversion:
    """`sources` holds the repository's small files. `NotImplementedError` names what cannot be converted."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._config = config = json.loads(sources["config.json"])
        if config.get("model_type") != "llama":
            raise NotImplementedError(f"the architecture {config.get('model_type')!r}, only Llama's")
        self._rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if self._rope.get("rope_type", self._rope.get("type", "default")) not in ("default", "llama3"):
            raise NotImplementedError("its kind of position scaling")
        self._theta = self._rope.get("rope_theta") or config.get("rope_theta", 10_000)
        self._heads = config["num_attention_heads"]
        self._key_heads = config.get("num_key_value_heads") or self._heads
        self._head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        self._vocabulary = Vocabulary(sources, config)

    def write(self, weights: Sequence[Path], target: Path) -> None:
        tensors = [tensor for file in weights for tensor in _tensors(file) if not tensor.name.endswith(".inv_freq")]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        with closing(gguf.GGUFWriter(target, "llama")) as writer:
            self._describe(writer)
            for tensor in tensors:
                name = names.get_name(tensor.name, try_suffixes=(".weight",))
                if name is None or tensor.kind not in _STORED_AS:
                    raise NotImplementedError(f"the {tensor.kind} tensor {tensor.name}")
                size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.quantization))
                writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, tensor.quantization)
            if (stretch := self._position_stretch()) is not None:
                writer.add_tensor_info("rope_freqs.weight", stretch.shape, stretch.dtype, stretch.nbytes)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor in tqdm(tensors, desc="Converting", unit="tensor", disable=None):  # type: ignore[no-untyped-call]
                writer.write_tensor_data(gguf.quantize(self._arranged(tensor), tensor.quantization))
            if stretch is not None:
                writer.write_tensor_data(stretch)
        with target.open("rb") as file:
            os.fsync(file.fileno())

    def _describe(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._key_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(float(self._theta))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_float32("general.sampling.temp", _TEMPERATURE)
        self._vocabulary.write(writer)

    def _arranged(self, tensor: _Tensor) -> NDArray[np.float32]:
        """Hugging Face rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
        values = tensor.read()
        if not tensor.name.endswith(("q_proj.weight", "k_proj.weight")):
            return values
        return values.reshape(-1, 2, self._head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)

    def _position_stretch(self) -> NDArray[np.float32] | None:
        """Llama 3 slows its long waves down by `factor`, keeps the short ones, and blends those between."""
        rope = self._rope
        if "low_freq_factor" not in rope:
            return None
        wavelengths = 2 * np.pi * self._theta ** (np.arange(0, self._head_size, 2) / self._head_size)
        turns, low = rope["original_max_position_embeddings"] / wavelengths, rope["low_freq_factor"]
        kept = np.clip((turns - low) / (rope["high_freq_factor"] - low), 0, 1)
        return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)


def _tensors(file: Path) -> Iterator[_Tensor]:
    with file.open("rb") as stream:
        length = min(int.from_bytes(stream.read(8), "little"), file.stat().st_size)
        index: dict[str, Any] = json.loads(stream.read(length))
    for name, entry in index.items():
        if name != "__metadata__":
            yield _Tensor(name, file, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
