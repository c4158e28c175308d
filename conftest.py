"""Configure nbval: warnings are errors, and output is compared with a tolerance for rounding."""

import os
import re
from decimal import Decimal

os.environ["TQDM_DISABLE"] = "1"  # whether a progress bar appears depends on the machine's speed
_ONE_TRIAL_TOLERANCE = Decimal("0.002")
_MEDIA_URI = re.compile(r"data:(audio|image)/[^\"')]+")  # encoders differ between machines


class ApproximateText(str):
    """Text that compares equal when its decimal numbers differ only by another processor's rounding."""

    __hash__ = None

    def __eq__(self, other):
        left, right = (re.split(r"([-+]?\d+\.\d+)", re.sub(" +", " ", text)) for text in (self, other))
        return left[::2] == right[::2] and all(
            self.is_close(Decimal(first), Decimal(second))
            for first, second in zip(left[1::2], right[1::2], strict=True)
        )

    def __ne__(self, other):
        return not self == other

    def is_close(self, first, second):
        """Allow one unit in the last digit, or 2% up to five units, but at most 10%, so a sign cannot change.

        One trial can move a metric with three or four decimals, such as a DCF, by `_ONE_TRIAL_TOLERANCE`.
        """
        magnitude, last_digit = min(abs(first), abs(second)), Decimal(10) ** first.as_tuple().exponent
        rounding_tolerance = min(max(last_digit, magnitude / 50), 5 * last_digit, magnitude / 10)
        return abs(first - second) <= max(rounding_tolerance, min(magnitude / 5, _ONE_TRIAL_TOLERANCE))


def make_text_class(tolerance):
    """Return the `ApproximateText` subclass for a cell tagged `within-TOLERANCE`, whose near-equal scores may swap."""

    class AbsoluteToleranceText(ApproximateText):
        def is_close(self, first, second):
            return abs(first - second) <= Decimal(tolerance) / (1 if first * second >= 0 else 2)

    return AbsoluteToleranceText


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)  # such as matplotlib's log message about its font cache


def pytest_itemcollected(item):
    if hasattr(item, "sanitize"):
        match = re.search(r"within-([\d.]+)", " ".join(item.cell.metadata.get("tags", ())))
        text_class = make_text_class(match[1]) if match else ApproximateText
        item.sanitize = lambda text: text_class(_MEDIA_URI.sub("MEDIA", text)) if isinstance(text, str) else text


def pytest_runtest_call(item):
    if hasattr(item, "sanitize"):  # pytest's `filterwarnings` does not reach the kernel's process
        item.parent.kernel.kc.execute("__import__('warnings').simplefilter('error')", silent=True)
