"""Turn a chain's last draws into its imputation: possible values, with any shifts."""

from collections.abc import Mapping

import numpy as np

from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.sampler import Sampler
from gapfit.imputation.shifts import moved


def finish(sampler: Sampler, deltas: Mapping[str, float], sweeps: int) -> dict[str, np.ndarray]:
    """The fills as possible values, with each delta added to its column's and fed into the other columns'.

    The other holes of a shifted row are drawn again, given the shifted value and with the models as they stand.
    A column that is shifted already keeps its fills, and so does one that comes earlier in a monotone pattern.
    """
    targets = sampler.plan.whole_targets | {name: node.target for name, node in sampler.nodes.items()}
    free = dict(targets)
    for name in (name for name in targets if deltas.get(name)):
        target, chain = free.pop(name), sampler.chain
        fills = moved(sampler.problem, name, target.finished(chain.fills[name]), chain.latents.get(name), deltas[name])
        sampler.put(target, chain.matrix.take(target.holes), fills)
        if name in chain.latents:
            chain.latents[name] = chain.latents[name] + deltas[name]
        shared = {n: _in_rows_of(sampler, other, target) for n, other in free.items()}
        later = [n for n, rows in shared.items() if rows.any() and (len(rows) >= len(target.holes) or not rows.all())]
        for other in later * (sweeps if len(later) > 1 else 1):
            block = chain.matrix.take(free[other].holes)
            drawn = sampler.draw(sampler.plan.whole_targets[other], block, steps=sweeps)
            sampler.put(free[other], block, np.where(shared[other], drawn, chain.fills[other]))
    return sampler.chain.fills | {name: target.finished(sampler.chain.fills[name]) for name, target in free.items()}


def round_fills(sampler: Sampler) -> None:
    """Make the fills of whole columns whole."""
    for target in sampler.plan.whole_targets.values():
        if target.whole_numbers:
            sampler.put(
                target, sampler.chain.matrix.take(target.holes), target.finished(sampler.chain.fills[target.name])
            )


def _in_rows_of(sampler: Sampler, target: Target, other: Target) -> np.ndarray:
    """Which of a column's holes share a row with another's; or a cluster, if it describes those."""
    if target.firsts is None or sampler.plan.clusters is None:
        return np.isin(target.holes, other.holes)
    return np.isin(sampler.plan.clusters.codes[target.holes], sampler.plan.clusters.codes[other.holes])
