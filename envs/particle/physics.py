"""Damped discs with soft contacts."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .bodies import Landmarks

TIME_STEP = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 0.001
FEW_BODIES = 8


def per_body(kinds: Sequence[Landmarks], attribute: str) -> np.ndarray:
    """An attribute of each kind, repeated for each of its bodies."""
    values = np.array([getattr(kind, attribute) for kind in kinds])
    return np.repeat(values, [kind.count for kind in kinds], axis=0)


def length(vectors: jax.Array) -> jax.Array:
    """Euclidean length over the last axis, of size 2."""
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def distances(these: jax.Array, those: jax.Array) -> jax.Array:
    """[n, 2] and [m, 2] -> [n, m]."""
    return length(these[:, None] - those[None])


def contact_forces(kinds: Sequence[Landmarks], position: jax.Array) -> jax.Array:
    """[entities, 2]: the push that each solid body gets from the others."""
    solid = per_body(kinds, "solid")
    if solid.sum() < 2:
        return jnp.zeros_like(position)
    end = int(np.flatnonzero(solid)[-1]) + 1  # Most worlds end with bodies that nothing hits.
    size, solid = per_body(kinds, "size")[:end], solid[:end]
    offset = position[:end, None] - position[None, :end]
    distance = length(offset)
    depth = CONTACT_MARGIN * jax.nn.softplus((size[:, None] + size - distance) / CONTACT_MARGIN)
    # Bodies on one point, a body and itself included, have no direction to push in.
    pushes = solid[:, None] & solid & (distance > 0)
    strength = jnp.where(pushes, CONTACT_FORCE * depth / distance, 0)
    forces = offset * strength[..., None]
    # XLA's reduction over a short middle axis took a third of a whole step.
    force = jnp.asarray(sum(jnp.unstack(forces, axis=1))) if end <= FEW_BODIES else forces.sum(1)
    return jnp.pad(force, ((0, len(position) - end), (0, 0)))


def advance(
    kinds: Sequence[Landmarks],
    position: jax.Array,
    velocity: jax.Array,
    thrust: jax.Array,
    move_with_new_velocity: bool,
) -> tuple[jax.Array, jax.Array]:
    """Position and velocity one step later. All arrays are [entities, 2]."""
    force = thrust + contact_forces(kinds, position)
    gain = TIME_STEP * per_body(kinds, "movable") / per_body(kinds, "mass")
    new_velocity = velocity * (1 - DAMPING) + force * gain[:, None]
    limits = per_body(kinds, "max_speed")
    if any(limit is not None for limit in limits):
        limit = np.array([np.inf if limit is None else limit for limit in limits])
        speed = length(new_velocity)
        new_velocity *= jnp.where(speed > limit, limit / speed, 1)[:, None]
    moving = new_velocity if move_with_new_velocity else velocity
    return position + TIME_STEP * moving, new_velocity
