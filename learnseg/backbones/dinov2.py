"""DINOv2's blocks in bfloat16 on a processor, a few hundred tokens at a time.

Oquab et al., "DINOv2: learning robust visual features without supervision", 2023. So few tokens
keep their attention in the cache, and threads can take them without changing any bit.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from learnseg._parallel import blocks, thread_each
from learnseg.backbones.softmax import LANES, exponentiate

_MOST_TOKENS = 256


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch use this many threads, for the calling thread."""
    if (before := torch.get_num_threads()) == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Block:
    """One block's weights and biases. The scales of scores and of outputs are folded into them."""

    norms: tuple[Any, ...]
    attention_in: tuple[Any, Any]
    attention_out: tuple[Any, Any]
    widening: tuple[Any, Any]
    narrowing: tuple[Any, Any]
    n_heads: int

    @classmethod
    def of(cls, weights: Mapping[str, Any], index: int, config: Any) -> "Block":
        """Take a block from a checkpoint's weights."""

        def weight(name: str) -> Any:
            return weights[f"encoder.layer.{index}.{name}"].float()

        def pair(name: str, scale: Any = 1.0) -> tuple[Any, Any]:
            scaled = (weight(f"{name}.weight").t() * scale).t(), weight(f"{name}.bias") * scale
            return scaled[0].contiguous().bfloat16(), scaled[1].bfloat16()

        def norm(name: str) -> Any:
            gain, bias = pair(name)
            return partial(
                functional.layer_norm,
                normalized_shape=gain.shape,
                weight=gain,
                bias=bias,
                eps=config.layer_norm_eps,
            )

        # Scores come out as powers of two.
        scaling = math.log2(math.e) / math.sqrt(config.hidden_size / config.num_attention_heads)
        scales = {"query": scaling, "key": 1.0, "value": 1.0}
        parts = (pair(f"attention.attention.{name}", scale) for name, scale in scales.items())
        matrix, bias = map(torch.cat, zip(*parts, strict=True))
        return cls(
            (norm("norm1"), norm("norm2")),
            (matrix, bias),
            pair("attention.output.dense", weight("layer_scale1.lambda1")),
            pair("mlp.fc1"),
            pair("mlp.fc2", weight("layer_scale2.lambda1")),
            config.num_attention_heads,
        )

    def __call__(self, tokens: Any, n_threads: int) -> Any:
        """Return the next `(n, width)` hidden state."""
        count, width = tokens.shape
        n_parts = 2 * -(-count // (2 * _MOST_TOKENS))  # An even number suits two threads.
        parts = blocks(count, -(-count // n_parts))
        # Queries, keys and values of each head. The spare rows make whole vectors of scores.
        heads = tokens.new_zeros(3, self.n_heads, -(-count // LANES) * LANES, width // self.n_heads)
        (queries, keys, values), result = heads, torch.empty_like(tokens)

        def project(some: slice) -> None:
            found = functional.linear(self.norms[0](tokens[some]), *self.attention_in)
            heads[:, :, some] = found.view(len(found), 3, self.n_heads, -1).permute(1, 2, 0, 3)

        def finish(some: slice) -> None:
            heard = [
                _attend(*head, count) for head in zip(queries[:, some], keys, values, strict=True)
            ]
            state = tokens[some] + functional.linear(torch.cat(heard, dim=1), *self.attention_out)
            wide = functional.gelu(functional.linear(self.norms[1](state), *self.widening))
            result[some] = state + functional.linear(wide, *self.narrowing)

        thread_each(partial(_inferring, project), parts, n_threads)
        # The softmax ignores what all keys share, and smaller scores lose less by rounding.
        keys -= keys[:, :count].mean(1, keepdim=True)
        thread_each(partial(_inferring, finish), parts, n_threads)
        return result


def read_blocks(weights: Mapping[str, Any], config: Any, count: int) -> list[Block]:
    """Return a checkpoint's first blocks, or none if they are of another kind, as the giant's."""
    try:
        usual = config.hidden_act == "gelu"
        return [Block.of(weights, index, config) for index in range(count)] if usual else []
    except KeyError:
        return []


def _inferring(step: Any, some: slice) -> None:
    with torch_threads(1), torch.inference_mode():
        step(some)


def _attend(queries: Any, keys: Any, values: Any, count: int) -> Any:
    weights = queries @ keys.T
    sums = exponentiate(weights.view(torch.int16).numpy(), count)
    return (weights @ values).div_(torch.from_numpy(sums)[:, None])
