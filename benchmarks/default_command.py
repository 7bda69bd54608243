"""The wall time and the score of `dppo train HalfCheetah-v5 --ranks auto`.

The command is timed from its start to its end, with validations and the video. A score is the last policy's mean
return in 20 new episodes.
"""

import json
import shutil
import statistics
import time

from benchmarks import common, samples

ENV, FIRST_SEED, CASES = "HalfCheetah-v5", 61, {"default": {}}


def measure(seed: int) -> dict[str, float]:
    out, dppo = common.WORK / "default-command", common.dppo_of(common.ROOT)
    shutil.rmtree(out, ignore_errors=True)
    began = time.perf_counter()
    common.run([*dppo, "train", ENV, "--ranks", "auto", "--seed", seed, "--out", out])
    seconds = time.perf_counter() - began
    scores = json.loads(common.run([*dppo, "eval", out, "--episodes", 20, "--json"]))
    info = json.loads(common.run([*dppo, "info", out, "--json"]))
    return {"seconds": seconds, "train_seconds": info["train_seconds"], "return": scores["return_mean"]}


def main() -> None:
    args = samples.parse_arguments("default_command", __doc__, CASES)
    if not args.table:
        saved = samples.Samples(args.file, CASES, args.fresh)
        for seed in range(FIRST_SEED, FIRST_SEED + args.repeats):
            if not saved.has(seed=seed):
                saved.add(seed=seed, **measure(seed))
    found = samples.read(args.file)["samples"]
    seconds = [
        f"{statistics.median(sample[key] for sample in found):.1f}" for key in ("seconds", "train_seconds")
    ]
    returns = [sample["return"] for sample in found]
    row = [*seconds, f"{statistics.mean(returns):,.0f}", "; ".join(f"{value:,.0f}" for value in returns)]
    print(common.markdown_table(["Seconds", "Of those in training", "Mean return", "Each seed's"], [row]))


if __name__ == "__main__":
    main()
