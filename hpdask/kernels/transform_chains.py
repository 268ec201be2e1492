"""The chains of `transform=`: steps that truncate, scale, round or binarise each row, in order."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.kernels.transforms import ValueRange, scale_to_unit_norm
from hpdask.option_names import format_option

#: The names of each step's parameters.
STEP_PARAMETERS = {"truncate": ("K",), "unit": (), "float16": (), "quantize": ("B", "R"), "binarize": ()}

#: The range of rows with unit length.
UNIT_RANGE = ValueRange(-1.0, 1.0, is_integer=False, is_two_valued=False)

#: The peak memory of one step, for each value: its float32 input and output, and a float64 temporary.
_BUFFER_BYTES_PER_VALUE = 16


@dataclass(frozen=True)
class TransformStep:
    name: str
    size: int = 0  # K of truncate, or B of quantize
    limit: float = 0.0  # R of quantize

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `NAME:PARAMETER:...`, or raise ValueError with the cause."""
        name, *arguments = (part.strip() for part in text.lower().split(":"))
        forms = {key: ":".join([key, *parameters]) for key, parameters in STEP_PARAMETERS.items()}
        if name not in forms:
            raise ValueError(f"unknown step {text.strip()!r}; choose from {', '.join(forms.values())}")
        if len(arguments) != len(STEP_PARAMETERS[name]):
            raise ValueError(f"write {text.strip()!r} as {forms[name]}")
        if not arguments:
            return cls(name)
        size = int(arguments[0]) if arguments[0].isdecimal() else 0
        if name == "truncate":
            if size < 1:
                raise ValueError("K of truncate:K must be a positive integer")
            return cls(name, size)
        if not 2 <= size <= 8:
            raise ValueError("B of quantize:B:R must be an integer from 2 to 8")
        try:
            limit = float(arguments[1])
        except ValueError:
            limit = math.nan
        if not 0 < limit < math.inf:
            raise ValueError("R of quantize:B:R must be a positive, finite number")
        return cls(name, size, limit)

    def __str__(self) -> str:
        arguments = [str(self.size), repr(self.limit).removesuffix(".0")]
        return ":".join([self.name, *arguments[: len(STEP_PARAMETERS[self.name])]])

    @property
    def max_level(self) -> int:
        """The largest integer that quantize produces."""
        return (1 << (self.size - 1)) - 1

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        if self.name == "truncate":
            return rows[:, : self.size]
        if self.name == "unit":
            return scale_to_unit_norm(rows.astype(np.float32, copy=False))
        if self.name == "float16":
            return rows.astype(np.float16).astype(np.float32)
        if self.name == "binarize":
            return (rows > 0).view(np.uint8)
        levels = rows.astype(np.float64)
        with np.errstate(over="ignore"):  # an infinite level is clipped like any other
            levels /= self.limit
            levels *= self.max_level
        np.rint(levels, out=levels)
        return levels.clip(-self.max_level, self.max_level, out=levels).astype(np.float32)


@dataclass(frozen=True)
class TransformChain:
    """Without steps, it is the identity and is false. `str` gives its canonical spelling."""

    steps: tuple[TransformStep, ...] = ()

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Parse comma-separated steps. None and "none" give the identity."""
        if text is None or text.strip().lower() == "none":
            return cls()
        try:
            steps = tuple(map(TransformStep.parse, text.split(",")))
        except ValueError as error:
            raise HpdaskError(f"{format_option('transform', text)}: {error}") from None
        for index, step in enumerate(steps):
            if step.name != "truncate" and cls(steps[:index]).is_binarizing:
                raise cls(steps).make_error(f"binarize gives bits, so only truncate can follow it, and not {step}")
        return cls(steps)

    def __str__(self) -> str:
        return ",".join(map(str, self.steps))

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def is_binarizing(self) -> bool:
        return any(step.name == "binarize" for step in self.steps)

    @property
    def is_arithmetic(self) -> bool:
        """True if a step treats the values as numbers, as all but truncate do."""
        return any(step.name != "truncate" for step in self.steps)

    def make_error(self, cause: str) -> HpdaskError:
        return HpdaskError(f"{format_option('transform', str(self))}: {cause}")

    def check_distance(self, distance: str) -> None:
        """Raise if `distance` is meaningless for the transformed rows."""
        if self.is_binarizing:
            if distance != "hamming":
                raise self.make_error(
                    f"binarize is scored under hamming, which contradicts {format_option('distance', distance)}; "
                    f"leave the distance out, or score this chain in a separate run"
                )
        elif distance == "hamming" and self.is_arithmetic:
            raise self.make_error("the distance is hamming, and only truncate applies to bits or packed bits")
        elif distance == "masked_l1" and any(step.name != "float16" for step in self.steps):
            raise self.make_error("the distance is masked_l1, and this chain would alter the mask in each row")

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Apply the steps to `[row, dim]` `rows`, whose range has passed `transform_range`."""
        for step in self.steps:
            rows = step.transform_rows(rows)
        return rows

    def transform_dim(self, dim: int) -> int:
        """Return the width of the transformed rows. Raise if a truncate exceeds the width of its input."""
        for step in self.steps:
            if step.name == "truncate":
                if step.size > dim:
                    raise self.make_error(f"{step} exceeds the width of its input rows, which have {dim} values")
                dim = step.size
        return dim

    def transform_range(self, values: ValueRange) -> ValueRange:
        """Return a range that contains the transformed `values`. Raise if they overflow float16."""
        for step in self.steps:
            if step.name == "unit":
                values = UNIT_RANGE
            elif step.name == "binarize":
                values = ValueRange(0.0, 1.0, is_integer=True, is_two_valued=True)
            elif step.name == "quantize":
                values = ValueRange(-step.max_level, step.max_level, is_integer=True, is_two_valued=False)
            elif step.name == "float16":
                with np.errstate(over="ignore"):
                    low, high = np.array([values.low, values.high]).astype(np.float16).tolist()
                if math.isinf(low) or math.isinf(high):
                    raise self.make_error(
                        f"values from {values.low:g} to {values.high:g} overflow float16, whose maximum is 65504; "
                        f"put unit before float16, or scale the values down"
                    )
                values = replace(values, low=low, high=high)
        return values

    def transform_value_bits(self, value_bits: int) -> int:
        """Return the bits that one transformed value needs, if one input value needs `value_bits`."""
        for step in self.steps:
            bits_by_name = {"unit": 32, "float16": min(value_bits, 16), "quantize": step.size, "binarize": 1}
            value_bits = bits_by_name.get(step.name, value_bits)
        return value_bits

    def estimate_buffer_bytes(self, value_count: int) -> int:
        """Return the peak memory of `transform_rows` on `value_count` values, in addition to its input."""
        return _BUFFER_BYTES_PER_VALUE * value_count if self.steps else 0
