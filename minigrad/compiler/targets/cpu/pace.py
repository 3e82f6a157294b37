"""Finding out, while a program runs, how many threads are quickest.

That depends on how far apart the cores are and on what else they do, and both change from second to second on a
shared machine. No result depends on the number of threads, so we are free to try others now and then.
"""

import itertools
from collections.abc import Generator

FIRST_STEPS, WARMING_STEPS, TRIAL_STEPS = 16, 2, 4
TRIAL_SHARE = 0.02  # of the time, at most, is lost to trials


class Pace:
    """Run the next `steps` with `threads`, or fewer of them, and `record` how long that took."""

    def __init__(self, choices: list[int]) -> None:
        self._stages = self._climb(choices)
        self.threads, self.steps = next(self._stages)
        self._seconds = 0.0

    def record(self, steps: int, seconds: float) -> None:
        self.steps -= steps
        self._seconds += seconds
        if self.steps <= 0:
            self.threads, self.steps = self._stages.send(self._seconds)
            self._seconds = 0.0

    def _climb(self, choices: list[int]) -> Generator[tuple[int, int], float, None]:
        """Yields threads and steps, and is sent their seconds."""
        best, steps = choices[-1], FIRST_STEPS
        while len(choices) == 1:
            yield best, 2**62
        for direction in itertools.cycle((-1, 1)):
            place = choices.index(best) + direction
            if 0 <= place < len(choices):
                usual = (yield best, steps) / steps
                warming = yield choices[place], WARMING_STEPS
                trial = yield choices[place], TRIAL_STEPS
                lost = (warming + trial) / max(usual, 1e-9) - WARMING_STEPS - TRIAL_STEPS  # in steps
                if trial < 0.95 * usual * TRIAL_STEPS:
                    best, lost = choices[place], 0
                steps = FIRST_STEPS + int(min(max(lost, 0), 100) / TRIAL_SHARE)
