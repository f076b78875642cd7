"""How busy a run was over time, in a size that does not grow with the run."""

from dataclasses import dataclass, field

MAX_BUCKETS = 128


@dataclass(slots=True)
class Bucket:
    """The most children running and queued at once in a stretch of time, and the calls replayed in it."""

    running: int = 0
    queued: int = 0
    replayed: int = 0


@dataclass(slots=True)
class Activity:
    seconds_per_bucket: float = 0.001
    buckets: list[Bucket] = field(default_factory=list)
    until: float = 0.0

    def held(self, until: float, running: int, queued: int) -> None:
        """Note the levels that held since the last note."""
        if until <= self.until:
            return
        if (last := int(until / self.seconds_per_bucket)) >= len(self.buckets):
            last = self._reach(until)
        for bucket in self.buckets[int(self.until / self.seconds_per_bucket) : last + 1]:
            if running > bucket.running:
                bucket.running = running
            if queued > bucket.queued:
                bucket.queued = queued
        self.until = until

    def replayed(self, at: float) -> None:
        index = self._reach(at)
        self.buckets[index].replayed += 1

    def _reach(self, t: float) -> int:
        while (index := int(t / self.seconds_per_bucket)) >= MAX_BUCKETS:
            self._halve()
        while len(self.buckets) <= index:
            self.buckets.append(Bucket())
        return index

    def _halve(self) -> None:
        pairs = [self.buckets[start : start + 2] for start in range(0, len(self.buckets), 2)]
        self.buckets = [
            Bucket(
                max(each.running for each in pair),
                max(each.queued for each in pair),
                sum(each.replayed for each in pair),
            )
            for pair in pairs
        ]
        self.seconds_per_bucket *= 2
