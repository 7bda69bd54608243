"""Plays an exported policy with neither dppo nor torch, and compares its returns with those of `dppo eval`.

python examples/puck_onnx.py puck.onnx scores.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from puck import Puck


def play(session: onnxruntime.InferenceSession, seed: int) -> float:
    env = Puck()
    obs, _ = env.reset(seed=seed)
    # Only a policy with memory, several frames or options has a state.
    state = {
        port.name: np.zeros((1, port.shape[1]), np.float32)
        for port in session.get_inputs()
        if port.name == "state"
    }
    total, over = 0.0, False
    while not over:
        actions, *next_state = session.run(None, {"obs": obs[None], **state})
        state = dict(zip(state, next_state, strict=True))
        obs, reward, terminated, truncated, _ = env.step(actions[0])
        total, over = total + reward, terminated or truncated
    return total


if __name__ == "__main__":
    graph, scores_file = sys.argv[1:]
    session, scores = onnxruntime.InferenceSession(graph), json.loads(Path(scores_file).read_text())
    returns = [play(session, seed) for seed in scores["seeds"]]
    print(f"dppo eval:   {scores['return_mean']:.4f}\nonnxruntime: {np.mean(returns):.4f}")
    if not np.allclose(returns, scores["returns"], rtol=1e-4):
        sys.exit("the returns differ")
