"""Create systems from a name and settings, and convert built-in systems to and from JSON."""

import inspect
import pkgutil
from dataclasses import asdict, fields, replace
from typing import Any

from speakerlab.models.features import FrontEnd
from speakerlab.models.streams import Stream
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import is_builtin
from speakerlab.support.settings import SETTING_NAMES, Settings, parse_setting
from speakerlab.systems.base import System
from speakerlab.systems.cohorts import Cohort
from speakerlab.systems.dtw import AveragedDtw, Dtw, WeightedDtw
from speakerlab.systems.embedding import Vectors
from speakerlab.systems.gmm_ubm import GmmUbm
from speakerlab.systems.hmm_cohort import HmmCohort
from speakerlab.systems.pretrained import Hybrid, Pretrained
from speakerlab.systems.supervector import Supervector

SYSTEMS: dict[str, Any] = {
    "default": Supervector,
    "hmm-cohort": HmmCohort,
    "dtw": Dtw,
    "dtw-weighted": WeightedDtw,
    "dtw-averaged": AveragedDtw,
    "gmm-ubm": GmmUbm,
    "pretrained": Pretrained,
    "hybrid": Hybrid,
}
# For each component of a system: the settings that it takes, and its field for each.
_FRONT_END_FIELDS = {"cepstra": "cepstra", "deltas": "deltas", "cmvn": "normalise"}
_COHORT_FIELDS = {field.name: field.name for field in fields(Cohort) if field.name in SETTING_NAMES}
_COMPONENT_FIELDS = {"front": _FRONT_END_FIELDS, "streams": _FRONT_END_FIELDS, "cohort": _COHORT_FIELDS}


def make_system(name: str = "default", settings: Settings | None = None, **overrides: object) -> System:
    """Create a system from its name and settings.

    Parameters
    ----------
    name : a built-in system, the import path of your own (`module:Class`), or an `.npz` file of `Vectors`
    settings : the system reads the settings that it supports, and ignores the others
    **overrides : further settings. An unsupported one is an error, and None means the default

    >>> make_system("hmm-cohort", lower_limit=3).cohort.lower_limit
    3
    """
    name = parse_setting("system", name)
    factory, supported = _resolve_factory(name), list_settings(name)
    overrides = {
        key: parse_setting(key, value) if key in SETTING_NAMES and value is not None else value
        for key, value in overrides.items()
    }
    if unsupported := [key for key, value in overrides.items() if key not in supported and value is not None]:
        choices = ", ".join(key for key in supported if key in SETTING_NAMES) or "none"
        raise SpeakerlabError(f"the {name} system has no setting {unsupported[0]!r}; it has {choices}")
    unused = [key for key in ("distance", "lower_limit") if overrides.get(key) not in (None, getattr(Cohort, key))]
    if unused and overrides.get("cohort_size") and name in SYSTEMS:
        raise SpeakerlabError(f"cohort_size fixes the size, so {unused[0]} would have no effect; set only one of them")
    values = (vars(settings) if settings else {}) | overrides
    values = {key: value for key, value in values.items() if value is not None}
    parameters = inspect.signature(factory).parameters
    system = factory(**{key: value for key, value in values.items() if key in parameters})
    for component in _COMPONENT_FIELDS.keys() & parameters if name in SYSTEMS else ():
        if changes := {field: values[key] for key, field in _COMPONENT_FIELDS[component].items() if key in values}:
            system = replace(system, **{component: _update_component(getattr(system, component), changes)})
    if not isinstance(system, System):
        raise SpeakerlabError(f"{name} must be a subclass of System, or a function that returns a System")
    return system


def list_settings(name: str) -> list[str]:
    """Return the keywords that `make_system` accepts for the system `name`."""
    parameters = list(inspect.signature(_resolve_factory(name)).parameters)
    return parameters + [key for field in parameters if name in SYSTEMS for key in _COMPONENT_FIELDS.get(field, ())]


def resolve_system(system: System | str) -> System:
    """Return `system` if it is an instance, or else create the system of that name."""
    if not isinstance(system, System | str):
        raise SpeakerlabError(f"system must be a name or an instance of a System subclass, not {system!r}")
    return make_system(system) if isinstance(system, str) else system


def get_system_name(system: System) -> str | None:
    """Return the name of a built-in `system`, or None if its class or its front end is a user's code."""
    if not all(map(is_builtin, (getattr(system, "front", system), *getattr(system, "streams", ())))):
        return None
    return next((name for name, cls in SYSTEMS.items() if type(system) is cls), None)


def serialise_system(system: Any) -> dict[str, Any]:
    """Return the name and all settings of a built-in `system`, as JSON values."""
    name = get_system_name(system)
    if not name or not getattr(system, "cohort", Cohort()).is_standard:
        raise SpeakerlabError(f"{type(system).__name__} is not a built-in system, and a saved verifier holds no code")
    settings = asdict(system)
    cohort_settings = {key: value for key, value in settings.pop("cohort", {}).items() if key in _COHORT_FIELDS}
    return {"name": name, **settings, **cohort_settings}


def deserialise_system(description: dict[str, Any]) -> System:
    """Create the system that `serialise_system` returned `description` for."""
    settings: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in description.items()
    }
    if "front" in settings:
        settings["front"] = FrontEnd(**settings["front"])
    if "streams" in settings:
        settings["streams"] = tuple(Stream(**stream) for stream in settings["streams"])
    if cohort := {key: settings.pop(key) for key in _COHORT_FIELDS if key in settings}:
        settings["cohort"] = Cohort(**cohort)
    return SYSTEMS[settings.pop("name")](**settings)  # a file must never name code to import


def _resolve_factory(name: str) -> Any:
    if name in SYSTEMS:
        return SYSTEMS[name]
    if name.lower().endswith(".npz"):
        return lambda: Vectors(name)
    try:
        target = pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise SpeakerlabError(f"the system {name} cannot be imported ({error}); write it as module:Class") from None
    return target if callable(target) and not isinstance(target, System) else lambda: target


def _update_component(component: Any, changes: dict[str, Any]) -> Any:
    """Return a cohort, a front end or a tuple of streams with `changes` applied to its fields."""
    front_ends = component if isinstance(component, tuple) else (component,)
    if "cepstra" in changes and changes["cepstra"] >= (bands := min(front.bands for front in front_ends)):
        raise SpeakerlabError(f"cepstra must be under {bands}, the number of this system's bands")
    if not isinstance(component, tuple):
        return replace(component, **changes)
    if "cepstra" in changes:  # a stream counts the energy among its cepstra
        changes = changes | {"cepstra": changes["cepstra"] + 1}
    return tuple(replace(stream, **changes) for stream in component)
