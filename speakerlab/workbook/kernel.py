"""Code that runs inside a notebook's kernel."""

import gc
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from IPython.display import display

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import hash_file, is_user_file
from speakerlab.support.settings import NORMALISATION_NAMES
from speakerlab.support.tables import write_table


def load_normalisation(name: str | None, **system_settings: object) -> Callable[..., Any] | None:
    """Return the rule that the setting `normalisation` names. None stands for the system's own rule."""
    if name is None:
        return None
    if unused := sorted(system_settings.keys() & {"cohort_size", "distance", "lower_limit", "measure", "selection"}):
        raise SpeakerlabError(f"normalisation replaces the cohort, so {unused[0]} has no effect; set only one of them")
    try:
        return pkgutil.resolve_name(f"speakerlab:{name}" if name in NORMALISATION_NAMES else name)
    except (AttributeError, ImportError, ValueError) as error:
        raise SpeakerlabError(f"normalisation {name} cannot be imported ({error}); write module:function") from None


def finish_run(trials: Any, scores_path: str) -> None:
    """Report the imported user modules, and write `trials` to any `scores_path` if it is a table of scores."""
    if scores_path and {"score", "target"} <= set(getattr(trials, "columns", ())):
        write_table(scores_path, list(trials.columns), trials.itertuples(index=False))
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    imported = {file: hash_file(file) for file in files if isinstance(file, str) and is_user_file(file)}
    display({"text/plain": ""}, metadata={"imported": imported}, raw=True)
    gc.freeze()  # skips the garbage collection at exit, which takes a seventh of a sweep's time
