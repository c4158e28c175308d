"""Run an outside system on the trials of an experiment, in the peers' own Python environment."""

import json
import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

import click
import numpy as np
import pandas as pd

import speakerlab as sl
from benchmarks.timing import time_process
from speakerlab.evaluation.experiment import Experiment

peer_python_option = click.option(
    "--peer-python",
    required=True,
    help="A Python 3.11 that has benchmarks/peers-requirements.txt installed. bob does not run on later versions.",
)


def run_peer(experiment: Experiment, corpus_directory: Path, peer: str, python: str) -> tuple[pd.DataFrame, float]:
    """Return the trials of `experiment` as `peer`, a name or an ONNX path, scores them, and the process's seconds."""
    plan = []
    for fold in experiment.folds:
        paths = [[str(corpus_directory / take.path) for take in takes] for takes in (*fold.enrolment, fold.tests)]
        background = list(chain(*paths[: fold.background or -1]))
        plan.append({"background": background, "clients": paths[fold.background : -1], "tests": paths[-1]})
    with tempfile.TemporaryDirectory() as directory:
        plan_path, output_path = Path(directory, "plan.json"), Path(directory, "scores.npy")
        plan_path.write_text(json.dumps(plan))
        cost = time_process(Path(__file__).with_name("peers.py"), peer, plan_path, output_path, python=python)
        scores = np.load(output_path)
    ends, folds = np.cumsum([fold.matrix.tests[fold.background :].size for fold in experiment.folds]), []
    for fold, flat_scores in zip(experiment.folds, np.split(scores, ends[:-1]), strict=True):
        matrix = np.pad(flat_scores.reshape(-1, len(fold.tests)), ((fold.background, 0), (0, 0)))
        folds.append(replace(fold, matrix=fold.matrix.with_tests(matrix)))
    return replace(experiment, folds=tuple(folds)).trials(sl.raw), cost.seconds
