"""Unit metadata for the columns of a DataFrame, so that no unit is inferred from a column name."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from speakerlab.support.errors import SpeakerlabError

if TYPE_CHECKING:
    import pandas as pd


def attach_units(
    table: pd.DataFrame, *, percent: Iterable[Hashable] = (), points: Iterable[Hashable] = ()
) -> pd.DataFrame:
    """Return a copy of `table` that `show_table` displays with units. Its values remain fractions.

    `percent` names columns of rates, and `points` columns of their differences. A unit survives sorting and selection.
    It is dropped when its column is renamed or its values change, so that no column is multiplied by 100 twice.
    """
    table = table.copy()
    units = table.attrs.setdefault("units", {})
    for unit, names in (("%", percent), ("points", points)):
        for name in [names] if isinstance(names, str) else names:
            if name not in table:
                raise SpeakerlabError(f"the table has no column {name!r}; it has {', '.join(map(str, table))}")
            units[name] = [unit, table[name].dropna().tolist()]
    return table


def get_unit(table: pd.DataFrame, column: pd.Series) -> str:
    """Return the unit that is attached to `column` of `table`: "%", "points", or "" for none."""
    unit, values = table.attrs.get("units", {}).get(column.name, ("", []))
    return unit if unit and column.dropna().isin(values).all() else ""
