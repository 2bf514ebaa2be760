"""Upgrades a model.json of format 1 or 2 to the current format. Other files need no change."""

from collections.abc import Mapping, Sequence
from typing import Any

from mxtrain.model.input import DATA

ANY_SIGN = ("$", "€", "£", "¥", "₹", "%", "")
"""The old formats accepted any of these signs in any numeric column."""
LAST_YEAR = 2068
"""The old formats read a two-digit year as a year between 1969 and this one."""
STD_OF_AN_ID = 1e20
"""In the old formats, a numeric table kept its id column as an input and divided it by this."""


def upgraded(content: Mapping[str, Any]) -> dict[str, Any]:
    first = {"shape": content["input_shape"], "resize": content["resize"]}
    first["dtype"] = content.get("input_dtype") or ""
    table, std = content.get("table"), content["normalization"]["std"]
    return {**content, "inputs": {DATA: first}, "table": table and _schema(table, std)}


def _schema(table: Mapping[str, Any], std: Sequence[float]) -> dict[str, Any]:
    encoding, columns = table.get("encoding") or {}, []
    for feature in range(len(table["features"])):
        key, fill = str(feature), encoding["fills"][feature] if encoding else None
        filled = {"fill": fill, "flagged": feature in encoding.get("flagged", ())}
        if key in encoding.get("categories", ()):
            column = {"kind": "category", "names": encoding["categories"][key]}
        elif key in encoding.get("dates", ()):
            column = {"kind": "date", "last_year": LAST_YEAR, **filled, **encoding["dates"][key]}
        elif feature in encoding.get("unused", ()):
            column = {"kind": "unused"}
        elif feature < len(std) and std[feature] == STD_OF_AN_ID:
            column = {"kind": "unused", "reason": "an id", "has_input": True}
        else:
            column = {"kind": "number", "units": ANY_SIGN, **filled}
            column["decimal_mark"] = table.get("decimal_mark")
            column["largest"] = 10 * abs(fill or 0)  # only the median was stored
            column["markers"] = encoding.get("markers", {}).get(key, ())
        columns.append(column)
    layout = {key: table[key] for key in ("width", "header", "labels", "features")}
    missing_values = encoding.get("missing_values", ())
    return {"layout": layout, "columns": columns, "missing_values": missing_values}
