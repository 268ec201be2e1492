"""Parse small text files that hold only numbers: homographies and overlaps.

They are not tables: rows may differ in length, and one line may mix several delimiters.
"""

import re

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.readers import delimited

MAX_BYTES = 2**20

#: The characters that NumPy, MATLAB, OpenCV and spreadsheets write between numbers.
_SEPARATOR_PATTERN = re.compile(r"""[\s,;\[\]"'\x1a]+""")

_COMMA_BETWEEN_DIGITS_PATTERN = re.compile(r"\d,\d")
_OTHER_DELIMITER_PATTERN = re.compile(r"\d(;|\s+|\"\s*[,;]\s*\")\s*-?\d")


def _has_decimal_commas(line: str) -> bool:
    if "." in line:
        return False
    return bool(_COMMA_BETWEEN_DIGITS_PATTERN.search(line) and _OTHER_DELIMITER_PATTERN.search(line))


def parse_number_rows(data: bytes, location: object) -> list[np.ndarray]:
    """Return a float64 array for each line that has numbers. `#` and `%` start comments."""
    if len(data) > MAX_BYTES:
        raise HpdaskError(f"{location}: is over {MAX_BYTES // 2**20} MiB, the limit for a list of numbers")
    rows = []
    for line_number, line in delimited.iter_lines(data, location):
        content = re.split("[#%]", line)[0]
        if _has_decimal_commas(content):
            raise HpdaskError(f"{location}, line {line_number}: has decimal commas; write decimal points")
        values = []
        for token in filter(None, _SEPARATOR_PATTERN.split(content)):
            try:
                values.append(float(token))
            except ValueError:
                excerpt = token[: delimited.MAX_QUOTED_LENGTH]
                raise HpdaskError(
                    f"{location}, line {line_number}: {excerpt!r} is not a number; save only the numbers"
                ) from None
        if values:
            rows.append(np.array(values))
    return rows
