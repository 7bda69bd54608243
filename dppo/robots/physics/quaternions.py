"""Unit quaternions (w, x, y, z) in the last axis, for terms. They work on the arrays of either physics."""

import numpy as np

from dppo.device.storage import Array
from dppo.maths import libm

# Entry k of a rotation matrix is [k is on the diagonal] + the sum over two products of sign * q[left] * q[right].
_LEFT = np.array([2, 1, 1, 1, 1, 2, 1, 2, 1, 3, 0, 0, 0, 3, 0, 0, 0, 2])
_RIGHT = np.array([2, 2, 3, 2, 1, 3, 3, 3, 1, 3, 3, 2, 3, 3, 1, 2, 1, 2])
_SIGNS = 2.0 * np.array([-1, 1, 1, 1, -1, 1, 1, 1, -1, -1, -1, 1, 1, -1, -1, -1, 1, -1])[:, None]
_IDENTITY = np.eye(3).reshape(9, 1)
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]
_atan2 = libm.FUNCTIONS["atan2"]


def matrices(quaternions: Array) -> Array:
    """`[N, 4]` -> `[N, 3, 3]`"""
    columns = quaternions.T
    products = columns.take(_LEFT, 0) * columns.take(_RIGHT, 0) * _SIGNS
    return (products[:9] + products[9:] + _IDENTITY).reshape(3, 3, -1).transpose(2, 0, 1)


def product(first: Array, second: Array) -> Array:
    """The rotation by `second`, and then by `first`."""
    w, u, x, v = first[..., :1], first[..., 1:], second[..., :1], second[..., 1:]
    return np.concatenate([w * x - (u * v).sum(-1, keepdims=True), w * v + x * u + _cross(u, v)], -1)


def inverse(quaternions: Array) -> Array:
    """The rotation that undoes each."""
    return quaternions * _CONJUGATE


def rotate(quaternions: Array, vectors: Array) -> Array:
    """Turns vectors `[..., 3]`, as from a body's frame into the world's."""
    w, axis = quaternions[..., :1], quaternions[..., 1:]
    twice = 2 * _cross(axis, vectors)
    return vectors + w * twice + _cross(axis, twice)


def unrotate(quaternions: Array, vectors: Array) -> Array:
    """Turns vectors back, as from the world's frame into a body's."""
    return rotate(inverse(quaternions), vectors)


def from_angle(axis: Array, angles: Array) -> Array:
    """A unit axis `[3]` or `[..., 3]`, and angles `[...]` -> `[..., 4]`"""
    half = angles[..., None] / 2
    return np.concatenate([np.cos(half), np.sin(half) * axis], -1)


def angle_between(first: Array, second: Array) -> Array:
    """`[...]`, from 0 to pi."""
    turn = product(inverse(first), second)
    return 2 * _atan2(np.sqrt((turn[..., 1:] ** 2).sum(-1)), abs(turn[..., 0]))


def yaw(quaternions: Array) -> Array:
    """`[...]`: the heading of the x axis, seen from above."""
    w, x, y, z = (quaternions[..., index] for index in range(4))
    return _atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def _cross(first: Array, second: Array) -> Array:
    return first[..., _NEXT] * second[..., _LAST] - first[..., _LAST] * second[..., _NEXT]
