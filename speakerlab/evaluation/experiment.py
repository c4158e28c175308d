"""`Experiment`: the score matrices of a protocol's folds, and the results that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from speakerlab.corpus.lists import ANONYMOUS_PREFIX
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut
from speakerlab.evaluation.metrics import eer
from speakerlab.evaluation.splits import Split
from speakerlab.systems.base import System
from speakerlab.systems.matrix import Rule, ScoreMatrix

if TYPE_CHECKING:
    import pandas as pd

_FIXED_COLUMNS = ("claim", "phrase", "path", "speaker", "fold", "target", "score", "accepted", "spoken", "model")
_MAX_LEFT_OUT_LINES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fold(Split):
    """A split with its (clients, tests) `matrix`, and the `seconds` to enrol one speaker and to score one test."""

    matrix: ScoreMatrix
    seconds: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """The result of `run_experiment`. `left_out` lists what passed the corpus check but could not be used.

    A method's `rule` maps each fold's matrix to final scores. The default is the system's own rule.
    """

    corpus: Corpus
    system: System
    protocol: str
    folds: tuple[Fold, ...]
    left_out: tuple[LeftOut, ...]

    @property
    def unreadable(self) -> int:
        """The number of files that could not be decoded. They have no trials."""
        return sum(take.unreadable for take in self.corpus.unusable)

    @property
    def label(self) -> str:
        """The display name: the corpus, the protocol, its background and the number of unreadable files."""
        background = "" if self.protocol == "listed" else " (other clients as background)"
        files = f", {self.unreadable} unreadable file{'s' * (self.unreadable > 1)} left out" if self.unreadable else ""
        return f"{self.corpus.label}, {self.protocol} protocol{background}{files}"

    def __repr__(self) -> str:
        targets, impostors = (sum(int(getattr(f, kind).sum()) for f in self.folds) for kind in ("targets", "impostors"))
        lines = [f"{self.label}: {targets:,} target and {impostors:,} impostor trials"]
        lines += [f"  {count:,} {warning}" for warning, count in self._count_warnings().items() if count]
        lines += [f"  {entry.path}: {entry.reason}" for entry in self.left_out[:_MAX_LEFT_OUT_LINES]]
        omitted = len(self.left_out) - _MAX_LEFT_OUT_LINES
        return self.corpus.shorten_paths("\n".join(lines + [f"  and {omitted} more, in left_out"] * (omitted > 0)))

    def scores(self, rule: Rule | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the target scores and the impostor scores, pooled over phrases and folds."""
        pairs = [(scores[fold.targets], scores[fold.impostors]) for fold, scores in self._apply_rule(rule)]
        targets, impostors = zip(*pairs, strict=True)
        return np.concatenate(targets), np.concatenate(impostors)

    def eer(self, rule: Rule | None = None) -> float:
        """Return the equal error rate of the pooled scores."""
        return eer(*self.scores(rule))

    def trials(self, rule: Rule | None = None, *, wrong_phrases: bool = False) -> pd.DataFrame:
        """Return one row per trial: claim, phrase, path, speaker, fold, target, the corpus's columns, and score.

        `wrong_phrases` adds a benchmark's wrong-phrase trials and the column `spoken`.
        """
        scores = np.concatenate(
            [scores[f.get_trial_mask(wrong_phrases=wrong_phrases)] for f, scores in self._apply_rule(rule)]
        )
        table = (self._build_label_table(True) if wrong_phrases else self._label_table).assign(score=scores)
        table.attrs["unreadable"] = self.unreadable
        return table

    def identification(self) -> float:
        """Return the fraction of target tests in which the speaker's model scores above every other client's."""
        correct = []
        for fold in self.folds:
            scores, targets = fold.matrix.tests[fold.background :], fold.targets[fold.background :]
            correct.append((np.where(targets, -np.inf, scores).max(axis=0) < scores)[targets])
        return float(np.concatenate(correct).mean())

    def _count_warnings(self) -> dict[str, int]:
        """Return each warning about a benchmark's trial list with its number of trials."""
        if not self.corpus.trials:
            return {}
        missing, wrong_phrase, seen, anonymous = len(self.corpus.trials.claims), 0, 0, 0
        for fold in self.folds:
            missing -= int(fold.get_trial_mask(wrong_phrases=True).sum())
            wrong_phrase += int((fold.get_trial_mask(wrong_phrases=True) & ~fold.get_trial_mask()).sum())
            speakers, counts = np.array([test.speaker for test in fold.tests]), fold.impostors.sum(axis=0)
            seen += int(counts[np.isin(speakers, fold.clients[: fold.background])].sum())
            anonymous += int(counts[np.char.startswith(speakers, ANONYMOUS_PREFIX)].sum())
        return {
            "trials of a wrong phrase are apart; trials(wrong_phrases=True) has them": wrong_phrase,
            "listed trials are not made: their recording or model was left out; see the corpus's health()": missing,
            "impostor trials are spoken by background speakers, on whom the system was trained": seen,
            "impostor trials name no speaker, so each file counts as one and intervals are too narrow": anonymous,
        }

    def _apply_rule(self, rule: Rule | None) -> Iterator[tuple[Fold, np.ndarray]]:
        return ((fold, fold.matrix.apply_rule(rule or self.system.rule)) for fold in self.folds)

    @cached_property
    def _label_table(self) -> pd.DataFrame:
        return self._build_label_table(False)

    def _build_label_table(self, wrong_phrases: bool) -> pd.DataFrame:
        import pandas as pd

        folds, masks = self.folds, [fold.get_trial_mask(wrong_phrases=wrong_phrases) for fold in self.folds]
        tests = [test for fold in folds for test in fold.tests]
        speakers = pd.CategoricalDtype(sorted({*self.corpus.speakers, *(test.speaker for test in tests)}))
        indices = np.split(np.arange(len(tests), dtype=np.int32), np.cumsum([len(fold.tests) for fold in folds])[:-1])
        test_index = np.concatenate([np.broadcast_to(i, m.shape)[m] for i, m in zip(indices, masks, strict=True)])
        trial_counts = np.concatenate([mask.sum(axis=1) for mask in masks])
        table = {
            "claim": pd.Categorical([name for f in folds for name in f.clients], dtype=speakers).repeat(trial_counts),
            "phrase": pd.Categorical([fold.phrase for fold in folds for _ in fold.tests])[test_index],
            "path": pd.Categorical([test.path for test in tests])[test_index],
            "speaker": pd.Categorical([test.speaker for test in tests], dtype=speakers)[test_index],
            "fold": np.array([fold.number for fold in folds for _ in fold.tests], np.int8)[test_index],
            "target": np.concatenate([fold.targets[mask] for fold, mask in zip(folds, masks, strict=True)]),
        }
        if wrong_phrases:
            table["spoken"] = pd.Categorical([test.phrase for test in tests])[test_index]
        for name in sorted({name for test in tests for name in test.columns}.difference(_FIXED_COLUMNS)):
            table[name] = pd.Categorical([test.columns.get(name, "") for test in tests])[test_index]
        if trials := self.corpus.trials:
            rows = np.concatenate([f.rows[mask] for f, mask in zip(folds, masks, strict=True) if f.rows is not None])
            table |= {n: pd.Categorical(cells)[rows] for n, cells in trials.columns.items() if n not in _FIXED_COLUMNS}
            models = [takes for fold in folds for takes in fold.enrolment]
            for name in sorted({name for fold in folds for name in fold.enrolment[-1][0].columns}):
                values = [", ".join(dict.fromkeys(take.columns.get(name, "") for take in takes)) for takes in models]
                table.setdefault(f"enrol_{name}", pd.Categorical(values).repeat(trial_counts))
        return pd.DataFrame(table)
