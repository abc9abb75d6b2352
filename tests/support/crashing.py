"""Drives the engine in this process, over a log that fails on cue."""

from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.log import MemoryLog
from stepfleet.engine.runtime import Runtime
from stepfleet.identity import LOCAL
from stepfleet.store.entries import Park, read_events

RUN = RunInfo("run_test", "test", LOCAL)


class CrashingLog(MemoryLog):
    """Parks like the real store. `commits_left` is how many commits succeed before a crash."""

    can_park = True

    def __init__(self):
        super().__init__(RUN.id)
        self.commits_left = None
        self.commits = 0
        self.transition = None

    async def write(self, commit, signals_seen):
        if self.commits_left == 0:
            return False, []
        if self.commits_left:
            self.commits_left -= 1
        self.commits += 1
        parking = commit.transition
        if isinstance(parking, Park) and len(self.history.signals) > parking.signals_seen:
            commit.transition = None
        self.transition = commit.transition
        return await super().write(commit, signals_seen)

    @property
    def events(self):
        return read_events(RUN.id, 1, self.history.events)

    def signal(self, name, value=None):
        self.history.signals.append((name, value))

    async def attempt(self, main, crash_after=None):
        """One worker's turn at `main(ctx)`. Gives the stored transition, or None for a crash."""
        self.commits_left, self.transition = crash_after, None
        async with Runtime() as runtime:
            self.execution = Execution(RUN, runtime, self, self.history)
            await self.execution.drive(main(Context(self.execution)))
        return self.transition

    async def crash_at_every_commit(self, main):
        """Each worker dies as soon as it has recorded a step. Gives the last transition."""
        commits, recorded = 1, 0
        while not (transition := await self.attempt(main, crash_after=commits)):
            steps = sum(b'"kind":"note"' not in line for line in self.history.steps)
            commits, recorded = 1 if steps > recorded else commits + 1, steps
        return transition
