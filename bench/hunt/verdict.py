"""What a trial's figures say, and the report of a hunt."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from bench.hunt.network import GROWTH
from bench.hunt.trial import Trial

MOST_BEHIND = 2
# Ten times the data may leave a cache, which costs a peer as much.
MOST_GROWTH = 2 * GROWTH
MOST_GROWTH_OVER_PEER = 1.5


class Verdict(NamedTuple):
    trial: Trial
    behind: float  # croft's time over the faster peer's, in the build and at the size where worst
    where: str
    growth: float  # of croft's time, in the build where it is most
    peer_growth: float

    @property
    def grows_too_fast(self) -> bool:
        return self.growth > max(MOST_GROWTH, MOST_GROWTH_OVER_PEER * self.peer_growth)

    @property
    def is_cliff(self) -> bool:
        return self.behind > MOST_BEHIND or self.grows_too_fast or bool(self.trial.faults)


def peer_ms(trial: Trial, factor: int | str) -> float:
    return min((ms for key, ms in trial.ms.items() if key.endswith(f"peer {factor}")), default=0)


def ratios(trial: Trial) -> dict[str, float]:
    return {
        key: ms / peer_ms(trial, key.split()[-1])
        for key, ms in trial.ms.items()
        if "peer" not in key
    }


def judge(trial: Trial) -> Verdict:
    behind, where = max(((ratio, key) for key, ratio in ratios(trial).items()), default=(0, ""))
    growths = [
        trial.ms[larger] / trial.ms[key]
        for key in ratios(trial)
        if (larger := f"{key.removesuffix(' 1')} {GROWTH}") in trial.ms
    ]
    peer_growth = peer_ms(trial, GROWTH) / peer_ms(trial, 1) if growths else 0
    return Verdict(trial, behind, where, max(growths, default=0), peer_growth)


def line(verdict: Verdict) -> str:
    trial = verdict.trial
    text = f"{trial.name:>9} {verdict.behind:6.2f}x {verdict.where:<15}"
    text += f" {trial.ms.get(verdict.where, 0):7.3f} ms"
    text += f"  grows {verdict.growth:4.1f}{'!' if verdict.grows_too_fast else ' '}"
    text += f"({verdict.peer_growth:4.1f})"
    text += (
        f"  compiles {max(trial.compile_seconds.values(), default=0):.2f} s  {trial.description}"
    )
    return text + "".join(f"\n    {key}: {why[:300]}" for key, why in trial.faults.items())


def summary(verdicts: Sequence[Verdict]) -> str:
    every = [ratio for verdict in verdicts for ratio in ratios(verdict.trial).values()]
    if not every:
        return "Nothing was timed."
    return (
        f"{len(verdicts)} networks: {sum(v.behind > MOST_BEHIND for v in verdicts)} are over "
        f"{MOST_BEHIND}x behind the faster peer in some build, "
        f"{sum(v.grows_too_fast for v in verdicts)} grow too fast, and "
        f"{sum(bool(v.trial.faults) for v in verdicts)} fail or disagree.\n"
        f"{len(every)} timings: {sum(ratio > MOST_BEHIND for ratio in every)} are over "
        f"{MOST_BEHIND}x behind; croft's time over the faster peer's has a geometric mean of "
        f"{statistics.geometric_mean(every):.2f}."
    )
