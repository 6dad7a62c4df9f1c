"""The best one-to-one pairing of two lists, by shortest augmenting paths."""

import math


def best_pairs(gains: list[list[float]]) -> list[tuple[int, int]]:
    """The (row, column) pairs with the highest total gain; the shorter side is used up."""
    if not gains or not gains[0]:
        return []
    rows, columns = len(gains), len(gains[0])
    if rows > columns:
        return sorted(
            (row, column) for column, row in best_pairs([list(c) for c in zip(*gains, strict=True)])
        )
    row_price, column_price = [0.0] * rows, [0.0] * (columns + 1)
    owner = [-1] * (columns + 1)  # the extra column holds the row being placed
    for row in range(rows):
        owner[columns], column = row, columns
        distance, came_from = [math.inf] * columns, [columns] * columns
        visited, waiting = [], list(range(columns))
        while owner[column] != -1:
            visited.append(column)
            source = owner[column]
            for other in waiting:
                cost = -gains[source][other] - row_price[source] - column_price[other]
                if cost < distance[other]:
                    distance[other], came_from[other] = cost, column
            column = min(waiting, key=lambda other: (distance[other], owner[other] != -1))
            step = distance[column]
            for other in visited:
                row_price[owner[other]] += step
                column_price[other] -= step
            for other in waiting:
                distance[other] -= step
            waiting.remove(column)
        while column != columns:
            owner[column], column = owner[came_from[column]], came_from[column]
    return sorted((row, column) for column, row in enumerate(owner[:columns]) if row != -1)
