"""Networks from the Hugging Face hub or a folder. Only this module and `dinov2` import torch."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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

    from learnseg.backbones.dinov2 import Block, read_blocks, torch_threads
except ImportError as error:
    raise ImportError(
        'a pretrained backbone needs PyTorch: pip install "learnseg[deep]"'
    ) from error

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_RESNETS = {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]}
# A network is tried on an image of this many rows and columns of cells.
_TRIAL = 4, 6
_MOST_EXTRA_TOKENS = 16
_IN_PARTS = "fastest", "dinov2", torch.bfloat16, "cpu"
# Weights that no hidden state depends on, or that start as the identity.
_NOT_NEEDED = re.compile(
    r"pooler|mask_token|hidden_states_norms|(^|^\w+\.)layernorm\.|text_|logit_"
)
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
    """Gives the hidden states of a vision transformer or a convolutional network.

    Networks differ too much to be known by their configuration, so each is tried on a small image.
    One that gives no repeatable maps is refused by name.
    """

    _model: Any

    def __init__(
        self, source: str, layers: tuple[int, ...] | None, precision: str, device: str, late: bool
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
        given = json.loads(settings.read_bytes()) if settings.exists() else {}
        scaling = (given.get(key) or usual for key, usual in _IMAGENET.items())
        self._mean, self._spread = (255 * np.array(values, np.float32) for values in scaling)
        self._device = torch.device(device)
        self.dtype = _dtype(precision, self._device)
        self._blocks: list[Block] = []

        require((folder / "config.json").exists(), f"{source} has no config.json")
        config = json.loads((folder / "config.json").read_bytes())
        faults = []
        for build in (_timm_resnet,) if "architecture" in config else (_plain_model, _backbone):
            try:
                with _no_bars_off_a_terminal():
                    self._adopt(build(folder, weights))
                break
            except Exception as error:  # A network that we cannot run may fail in any way.
                faults.append(error)
        else:
            kind = config.get("model_type") or config.get("architecture") or "unknown"
            raise ValueError(
                f"the backbone {source} is a network of the type {kind}, which learnseg cannot run "
                f"({str(faults[0]).strip().splitlines()[0]}); pass a function that runs it instead"
            ) from faults[0]
        self.layers = layers or self._usual_layers(late)
        require(max(self.layers) <= self._depth, f"{source} has only {self._depth} layers")
        self._drop_later_layers()
        if config.get("model_type", "resnet") == "resnet":
            _fold_normalisations(self._model)
        self.arithmetic = str(self.dtype)
        if (precision, config.get("model_type"), self.dtype, self._device.type) == _IN_PARTS:
            self._blocks = read_blocks(weights, self._model.config, max(self.layers))
        if self._blocks:
            self._model, self.arithmetic = self._model.embeddings, f"{self.dtype} in parts"

    def __call__(self, rgb: np.ndarray, zoom: float, n_threads: int) -> list[np.ndarray]:
        rows, columns = (max(round(side * zoom / self._cell), 2) for side in rgb.shape[:2])
        # Our own blocks have threads of their own, against which torch's idle ones would spin.
        with torch_threads(1 if self._blocks else n_threads):
            rgb = resized(rgb, (columns * self._cell, rows * self._cell))
            states = self._states(rgb, n_threads)
            chosen = (states[self._first + layer - 1] for layer in self.layers)
            return [self._as_map(state, rows, columns) for state in chosen]

    def _adopt(self, model: Any) -> None:
        """Find out how a network gives its layers, or raise."""
        config, self._model = model.config, model.eval().to(self._device, self.dtype)
        self._model.to(memory_format=torch.channels_last)  # Pooling is many times quicker so.
        staged = hasattr(config, "depths") or not hasattr(config, "num_hidden_layers")
        self._patch = None if staged else getattr(config, "patch_size", None)
        self._cell = self._patch or 16
        states = self._try()
        self._depth = len(getattr(config, "depths", states))
        if self._patch:
            self._depth = config.num_hidden_layers
        # Some networks put their embedding before the first layer.
        self._first = len(states) - self._depth
        require(self._first >= 0, "it does not give each of its layers")
        self._trial = [self._as_map(state, *_TRIAL) for state in states[self._first :]]
        require(all(np.isfinite(one).all() for one in self._trial), "its features are not finite")
        shapes = [one.shape for one in self._trial]
        require(all(h <= w <= 2 * h for h, w, _ in shapes), "its features are not maps")
        require(torch.equal(self._try()[-1], states[-1]), "it answers differently each time")

    def _usual_layers(self, late: bool) -> tuple[int, ...]:
        """Three quarters of a transformer; otherwise the last at 1/8 and 1/16 of the size."""
        if self._patch:
            return tuple(sorted({max(self._depth * (k + late) // 4, 1) for k in (1, 2, 3)}))
        last = {len(one): layer for layer, one in enumerate(self._trial, 1)}
        found = [last[rows] for rows in (2 * _TRIAL[0], _TRIAL[0]) if rows in last]
        return tuple(found or [max(self._depth - 1, 1)])

    def _drop_later_layers(self) -> None:
        """Save their time, unless the network then fails or gives other shapes."""
        lists = (one for one in self._model.modules() if isinstance(one, torch.nn.ModuleList))
        blocks = next((one for one in lists if len(one) == self._depth), None)
        if blocks is None or max(self.layers) == self._depth:
            return
        later = list(blocks)[max(self.layers) :]
        del blocks[max(self.layers) :]
        with suppress(Exception):
            last = self._as_map(self._try()[self._first + max(self.layers) - 1], *_TRIAL)
            if last.shape == self._trial[max(self.layers) - 1].shape:
                return
        blocks.extend(later)

    def _try(self) -> Any:
        shape = _TRIAL[0] * self._cell, _TRIAL[1] * self._cell, 3
        with torch_threads(1):
            return self._states(np.random.default_rng(0).integers(256, size=shape))

    def _states(self, rgb: np.ndarray, n_threads: int = 1) -> Any:
        image = (rgb.astype(np.float32) - self._mean) / self._spread
        batch = torch.from_numpy(image)[None].permute(0, 3, 1, 2).to(self._device, self.dtype)
        if self._blocks:
            with torch.inference_mode():
                states = [self._model(batch)]
                for block in self._blocks:
                    states.append(block(states[-1][0], n_threads)[None])
            return states
        options: dict[str, Any] = {"interpolate_pos_encoding": True} if self._patch else {}
        if hasattr(self._model.config, "mask_ratio"):  # MAE sorts its patches by this "noise".
            count = rgb.shape[0] * rgb.shape[1] // self._cell**2
            options["noise"] = torch.arange(count, device=self._device)[None]
        with torch.inference_mode():
            found = self._model(batch, output_hidden_states=True, **options)
        return getattr(found, "feature_maps", None) or found.hidden_states

    def _as_map(self, state: Any, rows: int, columns: int) -> np.ndarray:
        values = state[0].float().cpu().numpy()
        if values.ndim == 3:
            return np.moveaxis(values, 0, 2)
        # The patches come after any tokens that stand for the whole image.
        extra = len(values) - rows * columns
        require(self._patch and 0 <= extra <= _MOST_EXTRA_TOKENS, "its features are not maps")
        return values[extra:].reshape(rows, columns, -1)


def _fold_normalisations(resnet: Any) -> None:
    """A batch normalisation that no longer learns is only a change of its convolution's weights."""
    for layer in list(resnet.modules()):
        if isinstance(getattr(layer, "normalization", None), torch.nn.BatchNorm2d):
            folded = torch.nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.convolution, layer.normalization = folded, torch.nn.Identity()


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


def _plain_model(folder: Path, weights: dict[str, Any]) -> Any:
    """The bare network; of one for images and text, such as CLIP, its half for images."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0
    model = _loaded(transformers.AutoModel, folder, config, trust_remote_code=False)
    return model.vision_model if hasattr(config, "vision_config") else model


def _backbone(folder: Path, weights: dict[str, Any]) -> Any:
    """transformers' own interface, which makes maps of the stages of Swin and its kin."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.out_features = config.stage_names[1:]
    return _loaded(transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)], folder, config)


def _loaded(kind: Any, folder: Path, config: Any, **options: Any) -> Any:
    """Load weights, with no report of the heads that a bare network lacks or leaves."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, facts = kind.from_pretrained(
            folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    # transformers fills them with random numbers.
    lacking = [name for name in facts["missing_keys"] if not _NOT_NEEDED.search(name)]
    require(not lacking, f"its files lack {len(lacking)} weights, such as {min(lacking or [''])}")
    return model


def _timm_resnet(folder: Path, weights: dict[str, Any]) -> Any:
    timm_name = json.loads((folder / "config.json").read_bytes())["architecture"]
    require(timm_name in _RESNETS, f"of timm's networks, it knows {' and '.join(_RESNETS)}")
    config = transformers.ResNetConfig(
        depths=_RESNETS[timm_name], hidden_sizes=[64, 128, 256, 512], layer_type="basic"
    )
    for old, new in _RENAMING:
        weights = {re.sub(old, new, name): weight for name, weight in weights.items()}
    model = transformers.ResNetModel(config)
    model.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    return model


def _dtype(precision: str, device: Any) -> Any:
    if precision not in ("auto", "fastest"):
        return getattr(torch, precision)
    # Without instructions for it, reduced precision is many times slower.
    return torch.bfloat16 if device.type == "cpu" and _has_bfloat16() else torch.float32


def _has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    flags = Path("/proc/cpuinfo")  # Older versions of torch have no public way to ask.
    return flags.exists() and b"avx512_bf16" in flags.read_bytes()
