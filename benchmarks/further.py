#!/usr/bin/env python3
"""More workloads from the yardstick's fields, with other types, layouts and sizes. Run it like compare.py."""

import jax
import jax.numpy as jnp
import numpy as np
from compare import Workloads, main
from jax import Array, lax
from numpy.random import Generator
from workloads import Maker, Tree, Workload, normal

jax.config.update("jax_enable_x64", True)

FURTHER: Workloads = {}


def workload(make: Maker) -> Maker:
    FURTHER[make.__name__] = lambda scale=1: make(np.random.default_rng(0), scale)
    return make


@workload
def grouped_attention_bf16(rng: Generator, scale: int) -> Workload:
    def rotate(x: Array) -> Array:
        angle = jnp.arange(x.shape[1], dtype=np.float32)[:, None, None] * 0.7 ** jnp.arange(24, dtype=np.float32)
        low, high = jnp.split(x.astype(np.float32), 2, -1)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1).astype(x.dtype)

    def attend(q: Array, k: Array, v: Array) -> Array:
        scores = jnp.einsum("bqgrd,bkgd->bgrqk", rotate(q).reshape(*k.shape[:3], 4, 48), rotate(k)) / 7
        weights = jax.nn.softmax(jnp.where(jnp.tri(q.shape[1], dtype=bool), scores.astype(np.float32), -1e9))
        return jnp.einsum("bgrqk,bkgd->bqgrd", weights.astype(v.dtype), v)

    return attend, tuple(normal(rng, 2 * scale, 333, heads, 48).astype(jnp.bfloat16) for heads in (12, 3, 3))


@workload
def mobile_block_nchw(rng: Generator, scale: int) -> Workload:
    def loss(kernels: Tree, x: Array) -> Array:
        for kernel, stride, groups in zip(kernels, (2, 1, 1, 2), (1, 24, 1, 4), strict=True):
            x = jax.nn.silu(lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", feature_group_count=groups))
            x = (x - x.mean((0, 2, 3), keepdims=True)) * lax.rsqrt(x.var((0, 2, 3), keepdims=True) + 1e-3)
        return (x[:, 0] * x[:, 1:].mean(1)).mean()

    shapes = (24, 3, 3, 3), (24, 1, 3, 3), (72, 24, 1, 1), (40, 18, 3, 3)
    return jax.grad(loss), ([normal(rng, *shape, std=0.2) for shape in shapes], normal(rng, 6 * scale, 3, 61, 61))


@workload
def gru_gradient(rng: Generator, scale: int) -> Workload:
    def loss(weights: Tree, xs: Array) -> Array:
        def cell(h: Array, x: Array) -> tuple[Array, Array]:
            (xz, xr, xn), (hz, hr, hn) = jnp.split(x @ weights[0], 3, -1), jnp.split(h @ weights[1], 3, -1)
            z = jax.nn.sigmoid(xz + hz)
            h = (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h
            return h, h

        return (lax.scan(cell, jnp.zeros((13, 50), np.float32), xs)[1] ** 2).mean()

    weights = normal(rng, 21, 150, std=0.1), normal(rng, 50, 150, std=0.1)
    return jax.grad(loss), (weights, normal(rng, 200 * scale, 13, 21))


@workload
def kalman_filter_f64(rng: Generator, scale: int) -> Workload:
    def run(motion: Array, sensor: Array, readings: Array) -> Array:
        def step(state: Tree, reading: Array) -> tuple[Tree, Array]:
            mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * jnp.eye(4)
            gain = covariance @ sensor / (sensor @ covariance @ sensor + 0.5)
            mean += gain * (reading - sensor @ mean)
            return (mean, covariance - jnp.outer(gain, sensor @ covariance)), mean

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), readings)[1]

    return run, (0.3 * rng.standard_normal((4, 4)), rng.standard_normal(4), rng.standard_normal(5000 * scale))


@workload
def metropolis(rng: Generator, scale: int) -> Workload:
    def run(seed: Array, centre: Array) -> Array:
        def step(x: Array, key: Array) -> tuple[Array, Array]:
            move, accept = jax.random.split(key)
            proposal = x + 0.5 * jax.random.normal(move, x.shape)
            gain = ((x - centre) ** 2 - (proposal - centre) ** 2).sum() / 2
            x = jnp.where(jnp.log(jax.random.uniform(accept)) < gain, proposal, x)
            return x, x

        return lax.scan(step, jnp.zeros(3), jax.random.split(jax.random.key(seed), 3000 * scale))[1]

    return run, (np.uint32(3), rng.standard_normal(3))


@workload
def collatz_loops(rng: Generator, scale: int) -> Workload:
    def steps(start: Array) -> Array:
        def step(state: Tree) -> Tree:
            return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

        first: Tree = (start, 0)
        return lax.while_loop(lambda state: state[0] > 1, step, first)[1]

    return lambda starts: lax.map(steps, starts), (rng.integers(1, 10**6, 2000 * scale),)


@workload
def game_of_life(rng: Generator, scale: int) -> Workload:
    def step(_: Array, grid: Array) -> Array:
        around = sum(jnp.roll(grid, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        return ((around == 3) | (grid == 1) & (around == 2)).astype(grid.dtype)

    return lambda grid: lax.fori_loop(0, 30, step, grid), (rng.integers(0, 2, (401 * scale, 397), np.int32),)


@workload
def k_means_f64(rng: Generator, scale: int) -> Workload:
    def run(points: Array) -> Array:
        def step(_: Array, centres: Array) -> Array:
            nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
            counts = jax.ops.segment_sum(jnp.ones(len(points)), nearest, len(centres))
            return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

        return lax.fori_loop(0, 5, step, points[:19])

    return run, (rng.standard_normal((10_007 * scale, 13)),)


@workload
def adam_update(rng: Generator, scale: int) -> Workload:
    def update(states: Tree) -> Tree:
        clip = jnp.minimum(1, 10 * lax.rsqrt(sum((state[1] ** 2).sum() for state in states)))

        def one(weight: Array, gradient: Array, first: Array, second: Array) -> Tree:
            first, second = 0.9 * first + 0.1 * clip * gradient, 0.99 * second**2 + 0.01 * (clip * gradient) ** 2
            return weight - 1e-3 * first / (jnp.sqrt(second) + 1e-8), first, second

        return [one(*state) for state in states]

    shapes = [(129 * scale, 257), (257,), (3, 3, 17, 33), (33,)] * 15
    return update, ([[normal(rng, *shape) for _ in range(4)] for shape in shapes],)


@workload
def conjugate_gradient_f64(rng: Generator, scale: int) -> Workload:
    def solve(factor: Array, target: Array) -> Array:
        matrix = factor.T @ factor / len(factor) + jnp.eye(len(target))

        def step(_: Array, state: Tree) -> Tree:
            x, residual, direction = state
            image = matrix @ direction
            length = residual @ residual / (direction @ image)
            left = residual - length * image
            return x + length * direction, left, left + left @ left / (residual @ residual) * direction

        return lax.fori_loop(0, 20, step, (0 * target, target, target))[0]

    return solve, (rng.standard_normal((700 * scale, 501)), rng.standard_normal(501))


@workload
def viterbi(rng: Generator, scale: int) -> Workload:
    def decode(transitions: Array, emissions: Array) -> Array:
        def forward(best: Array, emission: Array) -> tuple[Array, Array]:
            paths = best[:, None] + transitions
            return paths.max(0) + emission, paths.argmax(0)

        best, choices = lax.scan(forward, emissions[0], emissions[1:])
        return lax.scan(lambda state, choice: (choice[state], state), best.argmax(), choices, reverse=True)[1]

    return decode, (normal(rng, 45, 45), normal(rng, 1000 * scale, 45))


@workload
def wave_3d(rng: Generator, scale: int) -> Workload:
    def step(_: Array, state: Tree) -> Tree:
        old, now = state
        padded = jnp.pad(now, 1)
        corners = (0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)
        faces = [lax.dynamic_slice(padded, corner, now.shape) for corner in corners]
        return now, 2 * now - old + 0.1 * (sum(faces) - 6 * now)

    return lambda u: lax.fori_loop(0, 20, step, (u, u))[1], (normal(rng, 59 * scale, 61, 67),)


if __name__ == "__main__":
    main(FURTHER)
