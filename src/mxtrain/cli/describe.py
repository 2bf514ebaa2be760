"""`mxtrain describe`: the hyperparameters and metric regexes, from their declarations."""

import argparse
import json
import textwrap
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.settings.declare import Declaration
from mxtrain.settings.network import NETWORKS
from mxtrain.tasks.registry import GROUPS, SCHEMA, metric_definitions

_TYPES = {"string": "text", "boolean": "true or false", "object": "name=number pairs"}
_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def run(options: argparse.Namespace) -> int:
    if options.name:
        entries = _matching(options.name)
        as_lines = "\n".join(line for entry in entries for line in _lines(entry))
        print(json.dumps(entries, indent=2) if options.format == "json" else as_lines)
    else:
        print({"text": as_text, "json": as_json, "markdown": as_markdown}[options.format]())
    return 0


def hyperparameters() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "group": title,
            "type": _type_of(schema),
            "default": schema.get("default"),
            "aliases": list(declared.aliases),
            "description": schema["description"],
            "applies_only": declared.only and declared.only.text,
        }
        for title, group in GROUPS.items()
        for name, schema in group.model_json_schema()["properties"].items()
        for declared in [Declaration.of(group.model_fields[name])]
    ]


def as_json() -> str:
    described = {
        "hyperparameters": hyperparameters(),
        "networks": NETWORKS,
        "metric_definitions": metric_definitions(),
    }
    return json.dumps(described, indent=2)


def as_text() -> str:
    lines = []
    for title, entries in _by_group().items():
        lines += ["", title]
        lines += [line for entry in entries for line in _lines(entry)]
    lines += ["", "Networks", _indented(", ".join(NETWORKS)), "", "Metric regexes"]
    lines += [f"  {each['Name']:26} {each['Regex']}" for each in metric_definitions()]
    return "\n".join(lines[1:])


def as_markdown() -> str:
    lines = [
        "# Hyperparameters",
        "",
        "These are the settings of the built-in algorithms and `mxtrain.fit`. A job warns about",
        "any that you set where it has no effect. The Default column is for `recipe=plain`; the",
        "automatic recipe may choose other values. `mxtrain describe --format markdown` generates",
        "this page.",
    ]
    for title, entries in _by_group().items():
        lines += ["", f"## {title}", "", "| Name | Type | Default | Meaning |", "|---|---|---|---|"]
        for entry in entries:
            default = f"`{text}`" if (text := _default(entry)) else ""
            lines.append(f"| `{entry['name']}` | {entry['type']} | {default} | {_meaning(entry)} |")
    return "\n".join([*lines, "", "## Networks", "", ", ".join(f"`{name}`" for name in NETWORKS)])


def _matching(word: str) -> list[dict[str, Any]]:
    """The hyperparameter with that name or alias, or else all that mention the word."""
    entries, name = hyperparameters(), SCHEMA.name_of(word)
    found = [entry for entry in entries if entry["name"] == name] or [
        entry for entry in entries if word.lower() in " ".join(map(str, entry.values())).lower()
    ]
    if not found:
        raise UserError(SCHEMA.unknown(word))
    return found


def _lines(entry: dict[str, Any]) -> list[str]:
    default = f" = {text}" if (text := _default(entry)) else ""
    return [f"  {entry['name']}{default}  ({entry['type']})", _indented(_meaning(entry))]


def _by_group() -> dict[str, list[dict[str, Any]]]:
    entries = hyperparameters()
    return {title: [entry for entry in entries if entry["group"] == title] for title in GROUPS}


def _type_of(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(map(str, choices))
    if schema["type"] == "array":
        return f"list of {schema['items']['type']}s"
    limits = [f"{sign} {schema[key]:.8g}" for key, sign in _LIMITS.items() if key in schema]
    return " ".join([_TYPES.get(schema["type"], schema["type"]), ", ".join(limits)]).strip()


def _default(entry: dict[str, Any]) -> str:
    default = entry["default"]
    if isinstance(default, list):
        return ",".join(map(str, default))
    return "" if default in (None, {}) else json.dumps(default).strip('"')


def _meaning(entry: dict[str, Any]) -> str:
    aliases = ", ".join(f"`{alias}`" for alias in entry["aliases"])
    condition = f" Applies only {entry['applies_only']}." if entry["applies_only"] else ""
    return entry["description"] + condition + (f" Also: {aliases}." if aliases else "")


def _indented(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 94), " " * 6)
