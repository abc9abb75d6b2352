"""What every system is asked to do. A step is one model call."""

from dataclasses import dataclass

PROMPT = "Count upwards with the calculator."


@dataclass(frozen=True)
class Workload:
    steps: int
    delay_ms: int
    runs: int
    at_once: int

    @property
    def model(self):
        return f"steps{self.steps}-delay{self.delay_ms}"

    @property
    def answer(self):
        return f"RESULT {self.steps - 1}"


WARM_UP = Workload(steps=10, delay_ms=0, runs=5, at_once=5)
WORKLOADS = {
    "throughput": Workload(steps=10, delay_ms=0, runs=300, at_once=50),
    "latency": Workload(steps=10, delay_ms=0, runs=30, at_once=1),
    "many": Workload(steps=5, delay_ms=1000, runs=1000, at_once=1000),
    "long": Workload(steps=200, delay_ms=0, runs=1, at_once=1),
}


async def calculator(expression: str) -> str:
    """Add the integers in an expression such as `2 + 1`."""
    return str(sum(map(int, expression.split("+"))))
