"""Layers of real models, at the sizes at which a GPU runs them. Each gives a function and its arguments' shapes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import ShapeDtypeStruct as Shape
from jax import lax

Layer = tuple[Callable[..., Any], tuple[Shape, ...]]
BF16 = jnp.bfloat16


def convolve(images: jax.Array, weights: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(images, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def gradient(function: Callable[..., jax.Array]) -> Callable[..., Any]:
    """Takes the gradient of the function's result first, and gives those of its arguments."""
    return lambda slope, *arguments: jax.vjp(function, *arguments)[1](slope)


def convolution(shrink: int) -> Layer:
    side = 512 // shrink
    features = 256 // shrink
    images = Shape((16 // shrink, side, side, features), jnp.float32)
    return convolve, (images, Shape((3, 3, features, features), jnp.float32))


def convolution_gradient(shrink: int) -> Layer:
    images, weights = convolution(shrink)[1]
    return gradient(convolve), (images, images, weights)


def resnet_convolution(shrink: int) -> Layer:
    return convolve, (Shape((256 // shrink**2, 56, 56, 64), BF16), Shape((3, 3, 64, 64), BF16))


def attend(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(queries, keys, values, is_causal=True)


def causal_attention(shrink: int) -> Layer:
    return attend, (Shape((1, 8192 // shrink**2, 32 // shrink, 128), BF16),) * 3


def causal_attention_gradient(shrink: int) -> Layer:
    return gradient(attend), causal_attention(shrink)[1][:1] * 4


def decode_from_cache(shrink: int) -> Layer:
    """One new token of each sequence. Four heads of queries share each head of the cache."""
    batch = 32 // shrink
    cache = Shape((batch, 4096 // shrink, 8, 128), BF16)
    return jax.nn.dot_product_attention, (Shape((batch, 1, 32, 128), BF16), cache, cache)


def decode_scanned_layers(shrink: int) -> Layer:
    def layers(x: jax.Array, weights: jax.Array) -> jax.Array:
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]

    width = 8192 // shrink
    return layers, (Shape((8, width), BF16), Shape((32 // shrink, width, width), BF16))


def quantised(element: Any, shrink: int) -> Layer:
    def project(x: jax.Array, weights: jax.Array, scales: jax.Array) -> jax.Array:
        return x @ (weights.astype(BF16) * scales)

    width = 8192 // shrink
    return project, (Shape((4, width), BF16), Shape((width, width), element), Shape((width,), BF16))


def square_matmul(element: Any, sums: Any, shrink: int) -> Layer:
    square = Shape((4096 // shrink**2,) * 2, element)
    return lambda a, b: jnp.matmul(a, b, preferred_element_type=sums), (square, square)


def odd_vocabulary(shrink: int) -> Layer:
    return jnp.matmul, (Shape((8192 // shrink**2, 768), BF16), Shape((768, 50257 // shrink**2 | 1), BF16))


def embedding_gradient(shrink: int) -> Layer:
    def scatter(tokens: jax.Array, slopes: jax.Array) -> jax.Array:
        return jnp.zeros((32000 // shrink**2, slopes.shape[1]), BF16).at[tokens].add(slopes)

    tokens = 65536 // shrink**3
    return scatter, (Shape((tokens,), jnp.int32), Shape((tokens, 1024 // shrink), BF16))


def gated_activation(shrink: int) -> Layer:
    return lambda x, gate: x * jax.nn.silu(gate), (Shape((8192 // shrink**2, 14336 // shrink), BF16),) * 2


def rms_norm(shrink: int) -> Layer:
    def norm(x: jax.Array, scales: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(BF16) * scales

    return norm, (Shape((32768 // shrink**3, 4096), BF16), Shape((4096,), BF16))


def column_sums(shrink: int) -> Layer:
    return lambda x: x.sum(0), (Shape((32768 // shrink**3, 4096), jnp.float32),)


def long_sort(shrink: int) -> Layer:
    return jnp.sort, (Shape((2**24 // shrink**5,), jnp.float32),)


def fft_2d(shrink: int) -> Layer:
    return jnp.fft.fft2, (Shape((64 // shrink**2, 1024 // shrink, 1024 // shrink), jnp.complex64),)


# Each takes a number by which to shrink it: 1 for its real size, or 8 to try it without a GPU.
LAYERS: dict[str, Callable[[int], Layer]] = {
    "convolution": convolution,
    "convolution_gradient": convolution_gradient,
    "resnet_convolution": resnet_convolution,
    "causal_attention": causal_attention,
    "causal_attention_gradient": causal_attention_gradient,
    "decode_from_cache": decode_from_cache,
    "decode_scanned_layers": decode_scanned_layers,
    "decode_int8_weights": lambda shrink: quantised(jnp.int8, shrink),
    "decode_int4_weights": lambda shrink: quantised(jnp.int4, shrink),
    "int8_matmul": lambda shrink: square_matmul(jnp.int8, jnp.int32, shrink),
    "fp8_matmul": lambda shrink: square_matmul(jnp.float8_e4m3fn, jnp.float32, shrink),
    "odd_vocabulary": odd_vocabulary,
    "embedding_gradient": embedding_gradient,
    "gated_activation": gated_activation,
    "rms_norm": rms_norm,
    "column_sums": column_sums,
    "long_sort": long_sort,
    "fft_2d": fft_2d,
}
