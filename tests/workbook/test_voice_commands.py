import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
import soundfile
from click.testing import CliRunner

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.workbook.cli import main


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, corpus = tmp_path_factory.mktemp("voices"), synthetic_corpus(8, ["007"], 5)
    sl.write_corpus(corpus.select(speakers=corpus.speakers[:7], takes=slice(4)), directory / "enrol")
    sl.write_corpus(corpus.select(speakers=["s08"], takes=slice(4)), directory / "more")
    sl.write_corpus(corpus.select(takes=slice(4, None)), directory / "test")
    (directory / "test/s01").rename(directory / "test/=1+1")
    result = run_command("enroll", directory / "enrol", "--out", directory / "v")
    assert result.exit_code == 0 and "007: 7 speakers, 28 takes" in result.output and "to test" not in result.output
    return directory


def test_verify_exit_status(directory):
    take = directory / "test/s07/007/5.wav"
    accepted, rejected, unknown = (
        run_command("verify", directory / "v", name, "007", take) for name in ("s07", "s02", "s7")
    )
    assert (accepted.exit_code, rejected.exit_code, unknown.exit_code) == (0, 1, 2)
    assert accepted.stdout.startswith("accepted: score ") and "threshold" in accepted.stdout
    assert rejected.stdout.startswith("rejected: score ")
    missing = run_command("verify", directory / "v", "s07", "007", "nowhere.wav")
    assert missing.exit_code == 2 and missing.stderr.startswith("speakerlab: nowhere.wav: ")


def test_identify_prints_the_name_first_or_nobody(directory, tmp_path):
    run_command("enroll", directory / "enrol", "--out", tmp_path / "v", "-p", "false_accept_rate", "0.1")
    client, impostor = (
        run_command("identify", tmp_path / "v", "007", directory / f"test/{name}/007/5.wav") for name in ("s07", "s08")
    )
    assert [(each.exit_code, each.stdout.split()[0]) for each in (client, impostor)] == [(0, "s07"), (1, "nobody")]
    assert run_command("identify", directory / "v", "open", directory / "test/s07/007/5.wav").exit_code == 2


def test_compare_exit_status(directory):
    def compare_with(path):
        return run_command(
            "compare", directory / "more/s08/007/1.wav", directory / path, "--background", directory / "enrol"
        )

    same, different, missing = map(compare_with, ("more/s08/007/2.wav", "test/s02/007/5.wav", "absent.wav"))
    assert (same.exit_code, different.exit_code, missing.exit_code) == (0, 1, 2)
    assert "log-likelihood ratio +" in same.stdout and "absent.wav" in missing.stderr


def test_headerless_audio_needs_the_sample_rate(directory, tmp_path):
    soundfile.read(directory / "test/s07/007/5.wav", dtype="int16")[0].tofile(tmp_path / "take.pcm")
    command = ["verify", directory / "v", "s07", "007", tmp_path / "take.pcm"]
    assert "sample_rate" in run_command(*command).stderr
    assert run_command(*command, "-p", "sample_rate", "16000").exit_code == 0


def test_score_writes_what_evaluate_reads(directory, tmp_path):
    assert run_command("score", directory / "v", directory / "test", "--out", tmp_path / "s.csv").exit_code == 0
    header, *rows = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert header == ["claim", "phrase", "path", "speaker", "score", "accepted", "phrase_score", "reason"]
    assert len(rows) == 7 * 8 and rows[0][:4] == ["s01", "007", "'=1+1/007/5.wav", "'=1+1"]
    assert 0 <= json.loads(run_command("evaluate", tmp_path / "s.csv", "--json").stdout)["eer"] < 0.2


def test_listed_trials_keep_their_order_and_columns_and_none_is_omitted(directory, tmp_path):
    shutil.copy(directory / "test/s07/007/5.wav", tmp_path / "blind.wav")
    listed = ["s07,007,blind.wav,f", "nobody,007,blind.wav,m", "s07,007,gone.wav,=1+1", "s02,007,blind.wav,"]
    (tmp_path / "list.csv").write_text("\n".join(["Claim,phrase,PATH,Gender", *listed]))
    for _ in range(2):  # its own output may be replaced
        result = run_command("score", directory / "v", "--trials", tmp_path / "list.csv", "--out", tmp_path / "s.csv")
        assert result.exit_code == 0 and "no model of 'nobody'" in result.stderr and "gone.wav: " in result.stderr
    header, *rows = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert header == ["claim", "phrase", "path", "score", "accepted", "phrase_score", "reason", "Gender"]
    assert [",".join(row[:3] + row[7:]).replace("'", "") for row in rows] == listed
    decision = sl.Verifier.load(directory / "v").verify("s07", "007", tmp_path / "blind.wav")
    assert [float(row[3]) for row in rows[:3]] == [round(decision.score, 7), -float("inf"), -float("inf")]
    assert [row[4] for row in rows] == ["True", "False", "False", "False"]
    assert [row[6] for row in rows] == ["accepted", "unusable", "unusable", "voice"]


@pytest.mark.parametrize(
    "text", ["s02 s07/007/5 nontarget\ns07-007 s07/007/5 target", "0 s02 s07/007/5.wav\n1 s07 s07/007/5.wav"]
)
def test_kaldi_and_voxceleb_lists_name_a_corpus_s_recordings(directory, tmp_path, text):
    (tmp_path / "trials").write_text(text)
    trials = sl.Verifier.load(directory / "v").score(directory / "test", trials=tmp_path / "trials").trials()
    assert trials[["claim", "target", "accepted"]].to_numpy().tolist() == [["s02", False, False], ["s07", True, True]]


def test_a_manifest_s_other_columns_reach_the_scores(directory, tmp_path):
    (tmp_path / "m.csv").write_text(f"path,speaker,phrase,room\n{directory}/test/s07/007/5.wav,s07,007,hall\n")
    assert sl.Verifier.load(directory / "v").score(tmp_path / "m.csv").trials()["room"].tolist() == ["hall"] * 7


def test_one_person_enrols_against_a_background(directory, tmp_path):
    command = ["enroll", directory / "more/s08", "-p", "layout", "{phrase}/{take}", "--out", tmp_path / "v"]
    assert "or give a background" in run_command(*command).stderr
    assert "from 7 background speakers" in run_command(*command, "--background", directory / "enrol").stdout
    for speaker, status in (("s08", 0), ("s02", 1)):
        assert (
            run_command("verify", tmp_path / "v", "s08", "007", directory / f"test/{speaker}/007/5.wav").exit_code
            == status
        )


def test_add_and_remove(directory, tmp_path):
    voices, take = tmp_path / "v", directory / "test/s08/007/5.wav"
    voices.write_bytes((directory / "v").read_bytes())
    assert run_command("add", voices, directory / "more").exit_code == 0
    assert run_command("verify", voices, "s08", "007", take).exit_code == 0
    assert run_command("remove", voices, "s08").exit_code == 0
    assert voices.read_bytes() == (directory / "v").read_bytes()


def test_directory_of_one_speaker_can_be_added(directory, tmp_path):
    voices = shutil.copy(directory / "v", tmp_path)
    assert "own folder is {phrase}/{take}" in run_command("add", voices, directory / "more/s08").stderr
    assert run_command("add", voices, directory / "more/s08", "-p", "layout", "{phrase}/{take}").exit_code == 0
    assert run_command("verify", voices, "s08", "007", directory / "test/s08/007/5.wav").exit_code == 0


def test_a_speaker_removed_through_a_link_is_deleted_from_the_file(directory, tmp_path):
    (tmp_path / "link").symlink_to(shutil.copy(directory / "v", tmp_path))
    assert run_command("remove", tmp_path / "link", "s07").exit_code == 0
    assert (tmp_path / "link").is_symlink() and "s07" not in sl.Verifier.load(tmp_path / "v").speakers


@pytest.mark.parametrize("target", ["pipe", "folder", "annotated.csv", "readme", "readme/below"])
def test_output_replaces_no_other_kind_of_file(directory, tmp_path, target):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "annotated.csv").write_text("claim,phrase,path,speaker,score,accepted,my notes\n")
    (tmp_path / "readme").write_text("See verifier.json\n")
    before = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    for command in (["enroll", directory / "enrol"], ["score", directory / "v", directory / "test"]):
        result = run_command(*command, "--out", tmp_path / target)
        assert result.exit_code == 2 and result.stderr.startswith(f"speakerlab: {tmp_path / target}: ")
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == before


def test_number_does_not_match_a_zero_padded_name(directory, tmp_path):
    shutil.copytree(directory / "more/s08", tmp_path / "new/007")
    voices = shutil.copy(directory / "v", tmp_path)
    assert run_command("add", voices, tmp_path / "new").exit_code == 0
    for command in (["remove", voices, "7"], ["verify", voices, "7", "007", directory / "test/s08/007/5.wav"]):
        result = run_command(*command)
        assert result.exit_code == 2 and "unknown speaker '7'; did you mean '007'" in result.stderr


def test_korean_names_in_an_ascii_locale(directory, tmp_path):
    shutil.copytree(directory / "more/s08", tmp_path / "new/김민수")
    voices = shutil.copy(directory / "v", tmp_path)
    assert run_command("add", voices, tmp_path / "new").exit_code == 0
    command = [sys.executable, "-m", "speakerlab", "verify", voices, "김민수", "007", directory / "test/s08/007/5.wav"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.run(command, env=ascii_only, capture_output=True, check=False).stdout.startswith(b"accepted")


def test_score_notes_what_would_bias_its_error_rates(directory, tmp_path):
    assert "(1)" not in run_command("score", directory / "v", directory / "test", "--out", tmp_path / "s.csv").stdout
    take = sl.read_audio(directory / "test/s02/007/5.wav").resample(8000)
    soundfile.write(tmp_path / "call.wav", take.samples, take.rate)
    shutil.copy(directory / "enrol/s03/007/2.wav", tmp_path / "old.wav")
    (tmp_path / "m.csv").write_text("path,speaker,phrase\ncall.wav,S02,007\nold.wav,s03,007\n")
    lines = run_command("score", directory / "v", tmp_path / "m.csv", "--out", tmp_path / "s.csv").stdout.splitlines()
    assert lines[1:4] == [
        "Judged at telephone bandwidth (1): call.wav.",
        "Enrolment takes, which make any error rate too low (1): old.wav.",
        "Speakers who count as impostors, though a client's name is nearly theirs (1): 'S02' is not 's02'.",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "lower_limt", "2"], "did you mean 'lower_limit'"),
        (["-p", "states", "many"], "states must be a whole number"),
        (["-p", "distance", "20"], "the default system has no setting 'distance'"),
        (["-p", "false_accept_rate", "1e-9"], "from 0.000001 to 0.5"),
        (["--system", "hmm"], "system must be one of"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, options, message):
    result = run_command("enroll", tmp_path / "absent", "--out", tmp_path / "v", *options)
    assert result.exit_code == 2 and message in result.stderr


def test_settings_reach_the_saved_system(directory, tmp_path):
    options = [
        "--system",
        "hmm-cohort",
        "-p",
        "lower_limit",
        "3",
        "-p",
        "mixtures",
        "2",
        "-p",
        "false_accept_rate",
        "5%",
    ]
    assert run_command("enroll", directory / "enrol", "--out", tmp_path / "v", *options).exit_code == 0
    saved = sl.Verifier.load(tmp_path / "v")
    assert (saved.system, saved.false_accept_rate) == (sl.make_system("hmm-cohort", lower_limit=3, mixtures=2), 0.05)


def test_verify_imports_nothing_slow(directory):
    command = [
        "-X",
        "importtime",
        "-m",
        "speakerlab",
        "verify",
        directory / "v",
        "s07",
        "007",
        directory / "test/s07/007/5.wav",
    ]
    log = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in imported and not imported & {"pandas", "matplotlib", "hmmlearn", "av"}
