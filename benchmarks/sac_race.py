"""How far Stable-Baselines3's SAC gets on HalfCheetah in three times as long as dppo's whole run takes.

python -m benchmarks.learning off-policy --only "SAC, HalfCheetah$" && python -m benchmarks.sac_race

Each has one core and its own defaults. If the peer is then still below dppo's score, it needs over three times as long.
"""

import json
import statistics

from benchmarks import common, learning
from benchmarks.suites import Case
from benchmarks.throughput import prepare_peers

SUITE, FACTOR, SEED = "off-policy", 3, 51
PEER = Case("Stable-Baselines3's SAC, HalfCheetah", "HalfCheetah-v5", episodes=20)


def main() -> None:
    results = learning.read_results(SUITE)
    seconds = statistics.median(run["seconds"] for run in results["SAC, HalfCheetah"].values())
    if PEER.name not in results:
        peer = [
            prepare_peers(None),
            "-m",
            "benchmarks.peers.sb3_defaults",
            PEER.env,
            10**9,
            SEED,
            PEER.episodes,
        ]
        output = common.run([*peer, "--sac", "--seconds", FACTOR * seconds])
        learning.record(SUITE, PEER, SEED, json.loads(output.splitlines()[-1]))
    print(f"dppo's median is {seconds:.0f} s. The peer:", learning.read_results(SUITE)[PEER.name])


if __name__ == "__main__":
    main()
