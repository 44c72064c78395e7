"""The simulator and the primitives of `ant.gpg`: an ant that collects food on a toroidal grid."""

from collections.abc import Callable

TRAIL = """\
S####...............
....#...............
....#.....####.###..
....#.....#......#..
....###.###......#..
.................#..
....................
####.###.........#..
#......#.........#..
#......#.........#..
.......#..####.###..
#.........#.........
#......#..#.........
#......#..#.........
###....####.........
....................
"""
STEPS = 400


class Ant:
    """The state of one simulation. The ant starts on `S`, facing east; a move or a turn costs one step."""

    def __init__(self, trail: Trail) -> None:
        self.next_poses, self.pose, self.steps_left = trail.next_poses, trail.start_pose, trail.steps
        self.food = set(trail.food)


Action = Callable[[Ant], None]


class Trail:
    """A fitness function that returns how many pieces of food a program's ant eats within `steps` steps.

    `drawing` has whitespace-separated rows, with `#` for food and `S` for the start. A pose is
    `4 * cell index + heading`, and headings run clockwise from east.
    """

    def __init__(self, drawing: str, steps: int) -> None:
        rows = drawing.split()
        cells, width, height = "".join(rows), len(rows[0]), len(rows)
        self.start_pose, self.steps = 4 * cells.index("S"), steps
        self.food = [cell for cell, symbol in enumerate(cells) if symbol == "#"]
        self.next_poses = [
            4 * ((row + row_step) % height * width + (column + column_step) % width) + heading
            for row in range(height)
            for column in range(width)
            for heading, (row_step, column_step) in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)])
        ]

    def __call__(self, program: Callable[[], Action]) -> int:
        ant, action = Ant(self), program()
        while ant.steps_left > 0 and ant.food:
            action(ant)
        return len(self.food) - len(ant.food)


food_eaten = Trail(TRAIL, STEPS)


def move(ant: Ant) -> None:
    """Move `ant` forward one cell and eat any food there, unless it has no steps left."""
    if ant.steps_left > 0:
        ant.steps_left -= 1
        ant.pose = ant.next_poses[ant.pose]
        ant.food.discard(ant.pose // 4)


def left(ant: Ant) -> None:
    """Turn `ant` 90 degrees counterclockwise."""
    ant.steps_left -= 1
    ant.pose += -1 if ant.pose % 4 else 3


def right(ant: Ant) -> None:
    """Turn `ant` 90 degrees clockwise."""
    ant.steps_left -= 1
    ant.pose += 1 if ant.pose % 4 < 3 else -3


def if_food(ahead: Action, otherwise: Action) -> Action:
    """Return an action that runs `ahead` if the next cell has food, and `otherwise` if not."""
    return lambda ant: ahead(ant) if ant.next_poses[ant.pose] // 4 in ant.food else otherwise(ant)


def both(first: Action, second: Action) -> Action:
    """Return an action that runs `first` and then `second`."""

    def run_sequence(ant: Ant) -> None:
        first(ant)
        second(ant)

    return run_sequence
