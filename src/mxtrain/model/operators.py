"""Properties of MXNet's operators that can be read from a symbol's JSON alone."""

import re
from collections.abc import Mapping
from typing import Any

_RANDOM_OPERATOR = re.compile(r"Dropout|RNN|_random_|_sample_|_shuffle")


def is_random(node: Mapping[str, Any]) -> bool:
    is_rrelu = node.get("attrs", {}).get("act_type") == "rrelu"
    return is_rrelu or bool(_RANDOM_OPERATOR.match(node["op"]))
