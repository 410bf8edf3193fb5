"""Orders a graph's parts so that little waits in memory.

The graph's own order makes each result as late as it can. A training step would then keep every layer's input and
gradient until the first layer's weights are done.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from .._core.graph import Node, Value
from .._core.sizes import is_open

_OPEN_SIZE = 64  # a guess
_FEW_READERS = 4  # a value with more is not about to be freed, and looking at them all would take quadratic time


def in_frugal_order(chains: Sequence[list[Node]], outputs: Sequence[object]) -> list[list[Node]]:
    """A chain moves up to where its sources are ready, if its share in them is no less than what it makes."""
    kept = {y for y in outputs if isinstance(y, Value)}

    def held(x: Value) -> int:
        return 0 if x in kept else x.dtype.itemsize * math.prod(_OPEN_SIZE if is_open(n) else n for n in x.shape)

    makers = {y: number for number, chain in enumerate(chains) for y in chain[-1].results}
    sources = [list({x: None for node in chain for x in node.sources if x in makers}) for chain in chains]
    readers: dict[Value, list[int]] = defaultdict(list)
    for number, read in enumerate(sources):
        for x in read:
            readers[x].append(number)
    done: dict[int, None] = {}

    def saves(number: int) -> bool:
        is_ready = all(makers[x] in done for x in sources[number])
        freed = sum(held(x) / len(readers[x]) for x in sources[number])
        return is_ready and freed >= sum(map(held, chains[number][-1].results))

    for due in range(len(chains)):
        pending = [due]
        while pending:
            if (number := pending.pop()) in done or not (number == due or saves(number)):
                continue
            done[number] = None
            for x in sources[number]:
                readers[x].remove(number)
            touched = *chains[number][-1].results, *[x for x in sources[number] if len(readers[x]) <= _FEW_READERS]
            pending += [reader for x in touched for reader in reversed(readers[x])]
    return [chains[number] for number in done]
