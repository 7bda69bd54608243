"""Writes the clip that Track has built in: the humanoid squats, walks, steps aside and waves.

python examples/make_clip.py dppo/robots/models/humanoid.csv

It plans the feet and the pelvis, and finds the legs' angles by inverse kinematics.
"""

import sys

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dppo.robots import load_model

FPS, SECONDS, STEP_SECONDS, LIFT = 30, 10.0, 0.4, 0.07
# When a foot lifts, which one (0 is the left), and how far it goes ahead and to the left.
WALK = [(2.8 + STEP_SECONDS * k, k % 2, (0.22 if k in (0, 5) else 0.44, 0.0)) for k in range(6)]
ASIDE = [(5.8 + STEP_SECONDS * k, k % 2, (0.0, 0.16)) for k in range(4)]
STEPS = WALK + ASIDE


def eased(share: float) -> float:
    return float((1 - np.cos(np.pi * np.clip(share, 0, 1))) / 2)


def bump(time: float, start: float, end: float, ramp: float) -> float:
    """Rises to 1 after `start`, and is back at 0 by `end`."""
    return eased((time - start) / ramp) * eased((end - time) / ramp)


def foot_shifts(time: float) -> np.ndarray:
    shifts = np.zeros((2, 3))
    for start, foot, (ahead, left) in STEPS:
        share = (time - start) / STEP_SECONDS
        shifts[foot] += (
            ahead * eased(share),
            left * eased(share),
            LIFT * np.sin(np.pi * np.clip(share, 0, 1)) ** 2,
        )
    return shifts


def pelvis_shift(time: float) -> np.ndarray:
    """Between the feet, and a little towards the one that stands."""
    between = np.mean([foot_shifts(time + lag).mean(0) for lag in np.linspace(-0.2, 0.2, 9)], 0)
    sway = sum((2 * foot - 1) * 0.025 * bump(time, start - 0.2, start + 0.6, 0.4) for start, foot, _ in STEPS)
    squat = bump(time, 0.4, 2.4, 0.9)
    return np.array(
        [between[0] - 0.02 * squat, between[1] + sway, -0.16 * squat - 0.03 * bump(time, 2.3, 7.8, 0.5)]
    )


def upper_body(time: float) -> dict[str, float]:
    """Angles to add to the home pose."""
    squat, wave = bump(time, 0.4, 2.4, 0.9), bump(time, 7.6, 9.9, 0.6)
    swing = 1.6 * np.diff(foot_shifts(time)[:, 0])[0]
    return {
        "left_shoulder_pitch": -1.3 * squat - swing,
        "right_shoulder_pitch": -1.3 * squat + swing - 1.6 * wave,
        "right_shoulder_roll": wave * (-0.5 + 0.35 * np.sin(9 * time)),
        "right_elbow": -0.7 * wave,
        "waist": -0.3 * wave,
    }


def main() -> None:
    model = load_model("humanoid").compile()
    home, data = model.key("home").qpos, mujoco.MjData(model)
    data.qpos[:] = home
    mujoco.mj_kinematics(model, data)
    feet = [data.body(f"{side}_foot") for side in ("left", "right")]
    places, legs, rows = np.array([foot.xpos for foot in feet]), home[7:19].copy(), []
    for time in np.arange(round(SECONDS * FPS) + 1) / FPS:
        data.qpos[:] = home
        data.qpos[:3] += pelvis_shift(time)
        for name, angle in upper_body(time).items():
            data.joint(name).qpos += angle

        def errors(angles: np.ndarray, wanted: np.ndarray = places + foot_shifts(time)) -> np.ndarray:  # noqa: B008
            data.qpos[7:19] = angles
            mujoco.mj_kinematics(model, data)
            return np.ravel(
                [[foot.xpos - place, foot.xquat[1:]] for foot, place in zip(feet, wanted, strict=True)]
            )

        errors(legs := least_squares(errors, legs, bounds=model.jnt_range[1:13].T).x)
        rows.append([*data.qpos[:3], *data.qpos[4:7], data.qpos[3], *data.qpos[7:]])
    np.savetxt(sys.argv[1], np.round(rows, 4) + 0.0, fmt="%g", delimiter=",")


if __name__ == "__main__":
    main()
