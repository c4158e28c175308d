"""Score a list of trials. Files go to the workers in batches, and each is decoded and analysed once."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from speakerlab.corpus.health import format_notes
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording, TrialList
from speakerlab.support.errors import SpeakerlabError, fold_name
from speakerlab.support.workers import map_parallel
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.backend import BATCH_SIZE
from speakerlab.verifier.decisions import Scores, find_reasons
from speakerlab.verifier.preprocessing import TestRecording
from speakerlab.verifier.registry import Registry
from speakerlab.verifier.scoring import TrialScores, Words, score_claims


class _Batch(NamedTuple):
    """Some files and claims, and the indices of both for each of their trials."""

    recordings: list[Recording]
    claims: list[Words]
    recording_indices: np.ndarray
    claim_indices: np.ndarray


def list_all_trials(registry: Registry, corpus: Corpus) -> tuple[TrialList, list[LeftOut]]:
    """Return a trial for each recording and each speaker enrolled for its phrase, and the files without a trial."""

    @cache
    def find_claims(phrase: str) -> tuple[str, list[str]]:
        return " ".join(registry.split_prompt(phrase)), registry.find_speakers(phrase)

    left_out = [entry for entry in corpus.left_out if not (entry.recording and entry.recording.problem)]
    recordings, phrases, speakers = [], [], []
    for recording in sorted((*corpus.recordings, *corpus.unusable), key=lambda each: (each.phrase, each.sort_key)):
        try:
            phrase, names = find_claims(recording.phrase)
        except SpeakerlabError as error:
            left_out.append(LeftOut(recording.path, f"not scored: {error}", recording))
        else:
            recordings.append(recording)
            phrases.append(phrase)
            speakers.append(names)
    if not recordings:
        raise SpeakerlabError(left_out[-1].reason.removeprefix("not scored: "))
    files = np.repeat(np.arange(len(recordings)), list(map(len, speakers)))

    def expand_to_trials(values: list[str]) -> list[str]:
        return np.array(values, object)[files].tolist()

    columns = {"speaker": expand_to_trials([recording.speaker for recording in recordings])}
    for name in dict.fromkeys(name for recording in recordings for name in recording.columns if name != "target"):
        columns[name] = expand_to_trials([recording.columns.get(name, "") for recording in recordings])
    claims = [name for names in speakers for name in names]
    return TrialList(corpus.name, claims, expand_to_trials(phrases), files, tuple(recordings), columns, ()), left_out


def score_trials(registry: Registry, trials: TrialList, left_out: Sequence[LeftOut] = ()) -> Scores:
    """Score all `trials`. One whose model or file cannot be used is rejected, and the cause is listed once."""
    claims: list[Words] = []
    missing_models = []

    @cache
    def get_claim_index(speaker: str, phrase: str) -> int:
        try:
            claims.append(registry.find_models(speaker, phrase))
        except SpeakerlabError as error:
            missing_models.append(f"no model of {speaker!r} saying {phrase!r}: {error}")
            return -1
        return len(claims) - 1

    claim_indices = np.fromiter(
        map(get_claim_index, trials.claims, trials.phrases, strict=True), int, len(trials.files)
    )
    if not claims:
        raise SpeakerlabError(f"{trials.source}: {missing_models[0]}")
    batch_rows, batches = _split_batches(trials, claims, claim_indices)
    scores, thresholds, phrase_scores = np.full((3, len(claim_indices)), [[-np.inf], [np.inf], [np.nan]])
    is_narrowed, is_enrolment_take = np.zeros((2, len(claim_indices)), bool)
    left_out = [*left_out, *(LeftOut(trials.source, f"{message}; rejected") for message in missing_models)]
    for rows, (result, errors) in zip(
        batch_rows, map_parallel(partial(_score_batch, registry), batches, "Scoring"), strict=True
    ):
        scores[rows], thresholds[rows], phrase_scores[rows], _, is_narrowed[rows], is_enrolment_take[rows] = result
        left_out += errors

    def list_paths(mask: np.ndarray) -> list[str]:
        return [trials.recordings[file].path for file in np.unique(trials.files[mask])]

    clients = {fold_name(words[0].speaker): words[0].speaker for words in claims}
    impostors = sorted(set(trials.columns.get("speaker", ())).difference(words[0].speaker for words in claims))
    findings = {
        "Judged at telephone bandwidth": list_paths(is_narrowed),
        "Enrolment takes, which make any error rate too low": list_paths(is_enrolment_take),
        "Speakers who count as impostors, though a client's name is nearly theirs": [
            f"{name!r} is not {clients[fold_name(name)]!r}" for name in impostors if fold_name(name) in clients
        ],
    }
    reasons = find_reasons(scores, thresholds, phrase_scores)
    return Scores(trials, scores, phrase_scores, reasons, tuple(left_out), format_notes(findings))


def _split_batches(
    trials: TrialList, claims: list[Words], claim_indices: np.ndarray
) -> tuple[list[np.ndarray], list[_Batch]]:
    """Return the trial rows of each batch, and the batches. Files that are claimed as one phrase stay together."""
    file_phrases = np.empty(len(trials.recordings), object)
    file_phrases[trials.files] = trials.phrases
    file_order = np.argsort(file_phrases, kind="stable")
    positions, rows = np.argsort(file_order)[trials.files], np.flatnonzero(claim_indices >= 0)
    rows = rows[np.argsort(positions[rows], kind="stable")]
    boundaries = np.searchsorted(positions[rows], range(BATCH_SIZE, len(file_order), BATCH_SIZE))
    batch_rows, batches = [each for each in np.split(rows, boundaries) if len(each)], []
    for each in batch_rows:
        files, file_indices = np.unique(trials.files[each], return_inverse=True)
        used_claims, indices = np.unique(claim_indices[each], return_inverse=True)
        recordings = [trials.recordings[file] for file in files.tolist()]
        batches.append(_Batch(recordings, [claims[i] for i in used_claims.tolist()], file_indices, indices))
    return batch_rows, batches


def _score_batch(registry: Registry, batch: _Batch) -> tuple[TrialScores, list[LeftOut]]:
    system = adapt_system(registry.store.system)

    def read_recording(index: int) -> TestRecording:
        return TestRecording(system, batch.recordings[index])

    rate = registry.store.false_accept_rate
    result, errors = score_claims(
        registry, batch.claims, read_recording, batch.claim_indices, batch.recording_indices, rate
    )
    failed = [(batch.recordings[index], error) for index, error in errors.items()]
    return result, [LeftOut(r.path, f"{str(error).removeprefix(f'{r.path}: ')}; rejected", r) for r, error in failed]
