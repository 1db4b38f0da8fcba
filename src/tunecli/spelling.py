"""What the command line and Python share in the spelling of options.

The flag `--some-name` is the keyword `some_name`. An option with two names has both on both sides.
"""

import re
from math import inf

# The keyword that a function declares, by the name that its command declares.
KEYWORDS = {"time": "seconds", "size": "sizes", "input": "inputs"}

_SECONDS = {"ms": 1e-3, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def parse_seconds(given: str) -> float:
    """Raises a ValueError that says what is expected."""
    text = given.lower().replace(" ", "")
    parts = re.findall(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)([a-z]*)", text)
    whole = "".join(map("".join, parts)) == text and all(unit in _SECONDS for _, unit in parts)
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if whole else 0
    if not 0 < seconds < inf:
        raise ValueError(f"{given!r} is not a length of time above zero, such as 30s, 5m or 1h30m")
    return seconds
