"""Finding out, while a program runs, how many threads are quickest.

That depends on how far apart the cores are and on what else they do, and both change from second to second on a
shared machine. No result depends on the number of threads, so we are free to try others now and then.
"""

import math
from collections.abc import Generator

TRIAL_SECONDS = 2e-4  # or one step; as long again goes to waking helpers and filling their caches
STRETCH_TRIALS = 8  # a stretch of usual steps is as long as this many trials
TRIAL_SHARE = 0.005  # of the time is lost to trials, while nothing changes
MOST_STRETCHES = 50  # between two trials, unless the steps become slower than the last trial was
CLEAR_GAIN = 0.95


class Pace:
    """The caller runs up to `steps` steps with `threads` threads, and then calls `record` with the time taken."""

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
        best, direction, steps = len(choices) - 1, -1, 1
        while len(choices) == 1:
            yield choices[0], 2**62
        usual, stretches, alarm = math.inf, 2, math.inf
        while True:
            for _ in range(stretches):
                stretch = STRETCH_TRIALS * steps
                before, usual = usual, max((yield choices[best], stretch), 1e-9) / stretch
                settled = min(before, usual)  # one slow stretch may be an interruption
                steps = math.ceil(TRIAL_SECONDS / settled)
                if settled > alarm:
                    break
            direction = direction if 0 <= best + direction < len(choices) else -direction
            warming = (yield choices[best + direction], steps) / steps
            trial = (yield choices[best + direction], steps) / steps
            if trial < CLEAR_GAIN * settled:
                best, usual, stretches, alarm = best + direction, math.inf, 2, math.inf
            else:
                lost = (warming + trial) / settled - 2  # in trials
                stretches = min(max(int(lost / (TRIAL_SHARE * STRETCH_TRIALS)), 2), MOST_STRETCHES)
                direction, alarm = -direction, max(trial, settled) / CLEAR_GAIN
