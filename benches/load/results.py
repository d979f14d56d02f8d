"""Sets each tool's time beside etld's, and each ratio beside its target."""

from collections import defaultdict

from common.measure import Cost, typical
from common.report import against, table
from load.cases import CASES, FIRST, MAX_MEGABYTES, OURS, TARGETS, TOP_UP, TOP_UP_TARGET, Case
from load.tools import TOOLS


class Results:
    def __init__(self) -> None:
        self.costs: dict[tuple[str, str, str], dict[str, list[Cost]]] = defaultdict(lambda: defaultdict(list))

    def add(self, database: str, case: Case, phase: str, tool: str, cost: Cost) -> None:
        self.costs[database, case.name, phase][tool].append(cost)

    def typical(self, database: str, case: str, phase: str) -> dict[str, Cost]:
        return {tool: typical(costs) for tool, costs in self.costs[database, case, phase].items()}

    def table(self, database: str) -> str:
        peers = [tool for tool in TOOLS[database] if tool not in OURS]
        rows = [self.row(database, case, phase, peers) for case in CASES for phase in case.phases]
        return table(["Case", "`etld load`", "Pipeline", "Peak MB", *peers], filter(None, rows))

    def row(self, database: str, case: Case, phase: str, peers: list[str]) -> list[str]:
        costs = self.typical(database, case.name, phase)
        ours = [costs[tool] for tool in OURS if tool in costs]
        if not ours:
            return []
        targets = {peer: TARGETS.get((database, peer), {}).get(phase, 0) for peer in peers if case.has_targets}
        if phase == TOP_UP and (dlt := self.typical(database, "small", FIRST).get("dlt")):
            costs["dlt"], targets["dlt"] = dlt, TOP_UP_TARGET
        slower, peak = max(cost.seconds for cost in ours), max(cost.megabytes for cost in ours)

        def cell(tool: str) -> str:
            if tool not in costs:
                return ""
            time = f"{costs[tool].seconds:.{3 if costs[tool].seconds < 0.1 else 2}f}"
            ratio, target = costs[tool].seconds / slower, targets.get(tool, 0)
            return time if tool in OURS else f"{time} ({against(f'{ratio:.2f}x', ratio >= target, f'{target:g}x')})"

        memory = against(f"{peak:.0f}", peak <= MAX_MEGABYTES, str(MAX_MEGABYTES))
        return [f"{case.name}, {phase}", *map(cell, OURS), memory, *map(cell, peers)]
