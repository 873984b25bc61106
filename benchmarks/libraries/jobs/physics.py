"""Simulations. Each is short enough that chaos has not yet magnified rounding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .registry import F32_ROUNDING, Run, job

HOPPER = """
<mujoco>
  <option timestep="0.004" iterations="4" ls_iterations="8"/>
  <default>
    <joint damping="1" armature="0.1" range="-60 60"/>
    <geom type="capsule" size="0.05" conaffinity="0"/>
  </default>
  <worldbody>
    <geom type="plane" size="5 5 0.1" conaffinity="1"/>
    <body pos="0 0 0.9">
      <freejoint/>
      <geom fromto="0 0 0.3 0 0 0"/>
      <body>
        <joint name="hip" axis="0 1 0"/>
        <geom fromto="0 0 0 0 0 -0.4"/>
        <body pos="0 0 -0.4">
          <joint name="knee" axis="0 1 0"/>
          <geom fromto="0 0 0 0 0 -0.4"/>
          <body pos="0 0 -0.4">
            <joint name="ankle" axis="0 1 0"/>
            <geom fromto="-0.1 0 0 0.2 0 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="hip" gear="10"/><motor joint="knee" gear="10"/><motor joint="ankle" gear="10"/></actuator>
</mujoco>
"""


# The contact solver stops after a few iterations, and rounding can change the last of them.
@job(tolerance=10 * F32_ROUNDING)
def mjx() -> Run:
    """50 steps of 32 hopping robots, with contacts"""
    import mujoco
    from mujoco import mjx

    model = mjx.put_model(mujoco.MjModel.from_xml_string(HOPPER))
    start = mjx.make_data(model)
    controls = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (32, 3)), jnp.float32)

    @jax.jit
    @jax.vmap
    def simulate(control: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, 50, lambda _, data: mjx.step(model, data), start.replace(ctrl=control)).qpos

    return lambda: simulate(controls)


@job(tolerance=F32_ROUNDING)
def jax_md() -> Run:
    """20 steps of 1,000 Lennard-Jones particles, with neighbour lists"""
    from jax_md import energy, simulate, space

    side = 11.0
    lattice = np.stack(np.meshgrid(*[np.arange(10) * 1.1 + 0.55] * 3), -1).reshape(-1, 3)
    positions = jnp.asarray(lattice + np.random.default_rng(0).uniform(-0.03, 0.03, lattice.shape), jnp.float32)
    displacement, shift = space.periodic(side)
    neighbour_list, potential = energy.lennard_jones_neighbor_list(displacement, side)
    initialise, advance = simulate.nve(potential, shift, 2e-3)
    neighbours = neighbour_list.allocate(positions)
    start = initialise(jax.random.key(0), positions, kT=0.5, neighbor=neighbours)

    def step(_: jax.Array, carried: Any) -> Any:
        state, neighbours = carried
        neighbours = neighbours.update(state.position)
        return advance(state, neighbor=neighbours), neighbours

    @jax.jit
    def run(state: Any, neighbours: Any) -> Any:
        state, neighbours = jax.lax.fori_loop(0, 20, step, (state, neighbours))
        return state.position, state.momentum, neighbours.did_buffer_overflow

    return lambda: run(start, neighbours)


# A hundred times the tolerance of its adaptive solver, as in `solvers.py`.
@job(tolerance=1e-4)
def dynamiqs() -> Run:
    """The master equation of a driven, lossy cavity with 32 levels"""
    import dynamiqs as dq

    a = dq.destroy(32)
    hamiltonian = a.dag() @ a + 0.02 * a.dag() @ a.dag() @ a @ a + 0.5 * (a + a.dag())
    losses = [0.3 * a]
    observables = [a.dag() @ a]
    start = dq.coherent(32, 2.0)
    times = jnp.linspace(0, 5, 51)
    return lambda: dq.mesolve(hamiltonian, losses, start, times, exp_ops=observables, progress_meter=False).expects
