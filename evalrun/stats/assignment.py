"""The best one-to-one pairing of two lists: the Hungarian method, by shortest augmenting paths."""

import math

_NOBODY = -1  # the owner of a column that no row has taken


def best_pairs(gains: list[list[float]]) -> list[tuple[int, int]]:
    """The (row, column) pairs with the highest total gain, in order of row.

    Every item of the shorter side is paired. The same gains always give the same pairs, even in a tie.
    """
    if not gains or not gains[0]:
        return []
    if len(gains) > len(gains[0]):
        transposed = [list(column) for column in zip(*gains, strict=True)]
        return sorted((row, column) for column, row in best_pairs(transposed))
    pairing = _Pairing(gains)
    for row in range(len(gains)):
        pairing.add(row)
    return pairing.pairs()


class _Pairing:
    """The best pairing of the rows added so far. There must be no more rows than columns.

    A pair's cost is the negative of its gain, less a price on its row and a price on its column. The prices
    keep a chosen pair's cost at zero and no other below that, so Dijkstra's search finds the cheapest change.
    """

    def __init__(self, gains: list[list[float]]) -> None:
        self.gains = gains
        self.width = len(gains[0])
        self.start = self.width  # An extra column, past the real ones, holds the row being added.
        self.owner = [_NOBODY] * (self.width + 1)  # the row that each column is paired with
        self.row_price = [0.0] * len(gains)
        self.column_price = [0.0] * (self.width + 1)

    def add(self, row: int) -> None:
        """Gives the row a column. That column's owner moves to another, and so on up to a free one."""
        self.owner[self.start] = row
        column, came_from = self._cheapest_path()
        while column != self.start:
            previous = came_from[column]
            self.owner[column] = self.owner[previous]
            column = previous

    def _cheapest_path(self) -> tuple[int, list[int]]:
        """The free column that is cheapest to reach, and for each column the one before it on its path."""
        distance = [math.inf] * self.width
        came_from = [self.start] * self.width
        waiting = list(range(self.width))
        visited = []
        column = self.start
        while self.owner[column] != _NOBODY:
            visited.append(column)
            row = self.owner[column]
            for other in waiting:
                cost = -self.gains[row][other] - self.row_price[row] - self.column_price[other]
                if cost < distance[other]:
                    distance[other] = cost
                    came_from[other] = column
            # Of equally near columns a free one is taken, because it ends the search.
            column = min(waiting, key=lambda other: (distance[other], self.owner[other] != _NOBODY))
            waiting.remove(column)
            step = distance[column]
            self._shift_prices(visited, step)
            for other in waiting:
                distance[other] -= step
        return column, came_from

    def _shift_prices(self, visited: list[int], step: float) -> None:
        """Makes every unvisited column `step` cheaper to reach, and keeps each chosen pair's cost."""
        for column in visited:
            self.row_price[self.owner[column]] += step
            self.column_price[column] -= step

    def pairs(self) -> list[tuple[int, int]]:
        owners = self.owner[: self.width]
        return sorted((row, column) for column, row in enumerate(owners) if row != _NOBODY)
