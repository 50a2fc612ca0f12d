"""Networks from the Hugging Face hub or a folder. Only this module imports torch."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from learnseg._checks import require
from learnseg._progress import on_terminal
from learnseg.features.geometry import resized

try:
    import torch
    import transformers
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file
except ImportError as error:
    raise ImportError(
        'a pretrained backbone needs PyTorch: pip install "learnseg[deep]"'
    ) from error

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_RESNETS = {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]}
# timm's names for a ResNet's weights, and those of transformers.
_RENAMING = (
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)\.", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers."),
    (r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


class Pretrained:
    """Gives the hidden states of a vision transformer or a convolutional network."""

    def __init__(
        self, source: str, layers: tuple[int, ...] | None, precision: str, device: str
    ) -> None:
        with _no_bars_off_a_terminal():
            folder = _folder(source)
        weights = {k: v for f in folder.glob("*.safetensors") for k, v in load_file(f).items()}
        require(weights, f"{source} has no weights in the safetensors format")
        # Names are left out, since saving a network again may change them.
        as_bytes = (weight.flatten().view(torch.uint8).numpy().data for weight in weights.values())
        digests = (sha256(one).digest() for one in as_bytes)
        self.digest = sha256(b"".join(sorted(digests))).hexdigest()
        settings = folder / "preprocessor_config.json"
        scaling = _IMAGENET | (json.loads(settings.read_bytes()) if settings.exists() else {})
        self._mean, self._spread = (255 * np.array(scaling[key], np.float32) for key in _IMAGENET)

        with _no_bars_off_a_terminal():
            model = _build(folder, weights).eval()
        self._patch = None if hasattr(model.config, "depths") else model.config.patch_size
        depth = model.config.num_hidden_layers if self._patch else len(model.config.depths)
        usual = (depth * k // 4 for k in (1, 2, 3)) if self._patch else (depth - 2, depth - 1)
        self.layers = layers or tuple(sorted({max(layer, 1) for layer in usual}))
        require(max(self.layers) <= depth, f"{source} has only {depth} layers")
        for blocks in model.modules():
            if isinstance(blocks, torch.nn.ModuleList) and len(blocks) == depth:
                del blocks[max(self.layers) :]
                break
        self._device = torch.device(device)
        self.dtype = _dtype(precision, self._device)
        self._model = model.to(self._device, self.dtype)

    def __call__(self, rgb: np.ndarray, zoom: float, n_threads: int) -> list[np.ndarray]:
        step = self._patch or 16
        rows, columns = (max(round(side * zoom / step), 2) for side in rgb.shape[:2])
        image = (resized(rgb, (columns * step, rows * step)) - self._mean) / self._spread
        batch = torch.from_numpy(image).permute(2, 0, 1)[None].to(self._device, self.dtype)
        options = {"interpolate_pos_encoding": True} if self._patch else {}
        threads_before = torch.get_num_threads()
        torch.set_num_threads(n_threads)
        try:
            with torch.inference_mode():
                states = self._model(batch, output_hidden_states=True, **options).hidden_states
                maps = [states[layer][0].float().cpu().numpy() for layer in self.layers]
        finally:
            torch.set_num_threads(threads_before)
        if self._patch:  # The patches come after any tokens that stand for the whole image.
            return [tokens[-rows * columns :].reshape(rows, columns, -1) for tokens in maps]
        return [np.moveaxis(planes, 0, 2) for planes in maps]


@contextmanager
def _no_bars_off_a_terminal() -> Iterator[None]:
    hide = transformers.logging.is_progress_bar_enabled() and not on_terminal()
    if hide:
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if hide:
            transformers.logging.enable_progress_bar()


def _folder(source: str) -> Path:
    if Path(source).expanduser().is_dir():
        return Path(source).expanduser()
    try:
        return Path(snapshot_download(source, allow_patterns=["*.json", "model*.safetensors"]))
    except Exception as error:
        raise OSError(
            f"the backbone {source} is not a folder, and the hub did not give it: {error}"
        ) from error


def _build(folder: Path, weights: dict[str, Any]) -> Any:
    timm_name = json.loads((folder / "config.json").read_bytes()).get("architecture")
    if timm_name is None:
        return transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False
        )
    require(timm_name in _RESNETS, f"of timm's networks, pass {timm_name} as a function")
    config = transformers.ResNetConfig(
        depths=_RESNETS[timm_name], hidden_sizes=[64, 128, 256, 512], layer_type="basic"
    )
    for old, new in _RENAMING:
        weights = {re.sub(old, new, name): weight for name, weight in weights.items()}
    model = transformers.ResNetModel(config)
    model.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    return model


def _dtype(precision: str, device: Any) -> Any:
    if precision != "auto":
        return getattr(torch, precision)
    # Without instructions for it, reduced precision is many times slower.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
