"""The task graph as text: a row for each task, and a lane from each result down to the tasks that use it."""

from fabrica.fabric.team import Team


def draw_tasks(team: Team) -> list[str]:
    """An edge that a longer path implies is not drawn, but each row lists its whole context."""
    parents = team.edges()
    last_use = {parent: name for name, names in parents.items() for parent in names}
    lanes: list[str | None] = []
    pictures = []
    for name, needs in parents.items():
        before = [*lanes, None]
        lanes = [None if each and last_use[each] == name else each for each in before]
        used = [before.index(each) for each in needs]
        own = next((at for at in sorted(used) if lanes[at] is None), lanes.index(None))
        lanes[own] = name if name in last_use else None
        left, right = min([own, *used]), max([own, *used])
        row = ""
        for at, lane in enumerate(lanes):
            if at == own:
                row += "●"
            elif at in used:
                row += ("├┼┤" if lane else "╰┴╯")[(at > left) + (at == right)]
            else:
                row += "│" if lane else "─" if left < at < right else " "
            row += "─" if left <= at < right else " "
        below = " ".join("│" if lane else " " for lane in lanes)
        pictures.append((row.rstrip(), below.rstrip()))
        while lanes and lanes[-1] is None:
            lanes.pop()
    width = max(len(row) for row, _ in pictures)
    lines = []
    for task, (row, below) in zip(team.tasks, pictures, strict=True):
        context = f", with {', '.join(task.context)}" if task.context else ""
        lines += [f"{row:{width}}  {task.name} (by {task.agent}{context})", below]
    return lines[:-1]
