import json
import os
import unicodedata

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from speakerlab.evaluation.calibration import fuse
from speakerlab.evaluation.summary import evaluate
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.score_files import read_scores, write_kaldi
from speakerlab.workbook.cli import main

CSV = """claim,phrase,path,speaker,score,accepted
007,one,a.wav,007,1.5,True
007,one,b.wav,7,-inf,False
7,one,a.wav,007,-0.25,False
"""
SCORES = "bob-1 bob-2 2.5\nann-1 ann-2 1\nann-1 bob-2 -inf\n"
KALDI = "ann-1 ann-2 target\nann-1 bob-2 nontarget\nbob-1 bob-2 target\n"
VOXCELEB = "1 ann-1 ann-2\n0 ann-1 bob-2\n1 bob-1 bob-2\n"
BLIND = "Score,path,claim,phrase,room\n" + "".join(
    f"{score},{path}.wav,ann,go,{room}\n"
    for score, path, room in [(9, "x", 1), (0, "b2", 1), (1, "b1", 2), (2, "a2", 2), (3, "a1", 1)]
)
KEY = "claim,phrase,path,target,gender\n" + "".join(
    f"ann,go,{path}.wav,{label},f\n" for path, label in [("a1", "TC"), ("a2", "TW"), ("b1", "IC"), ("b2", "IW")]
)


@pytest.fixture
def read_texts(tmp_path):
    def read_texts(*texts):
        paths = [tmp_path / name for name in ("scores", "list")[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return read_scores(*paths)

    return read_texts


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "Scores\n\n" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25").replace("True", "WAHR"),
        CSV.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
        CSV.replace("True", "1").replace("False", "0").replace("-", "\N{MINUS SIGN}"),
        *(CSV.replace("-inf", mangled) for mangled in ("#NAME?", "#¿NOMBRE?", "=-inf", "'-inf", "-Infinity", "-∞")),
    ],
)
def test_csv_variants_from_spreadsheets_read_the_same(read_texts, text):
    trials = read_texts(text)
    assert trials.claim.tolist() == ["007", "007", "7"]
    assert trials.score.tolist() == [1.5, -np.inf, -0.25]
    assert trials.target.tolist() == trials.accepted.tolist() == [True, False, False]


def test_targets_need_equal_normalised_names_and_right_phrase(read_texts):
    decomposed = unicodedata.normalize("NFD", "김")
    text = f"claim,phrase,path,speaker,score,spoken\n김,one,a,{decomposed},1,one\n김,one,b,김,1,two\n"
    assert read_texts(text).target.tolist() == [True, False]


@pytest.mark.parametrize("key", [KALDI, VOXCELEB, "# a comment\n\n" + KALDI.replace(" ", "\t").replace("tar", "TAR")])
def test_key_is_matched_by_id_not_by_order(read_texts, key):
    trials = read_texts(SCORES, key)
    assert trials.score.tolist() == [1, -np.inf, 2.5]
    assert trials.target.tolist() == [True, False, True]
    assert (trials.claim.tolist(), trials.speaker.tolist()) == (["ann", "ann", "bob"], ["ann", "bob", "bob"])


def test_speakers_are_parsed_from_ids_only_if_labels_agree(read_texts):
    voxceleb = read_texts(
        "id1/x-y/1.wav id1/z/2.wav 1\nid1/x-y/1.wav id2/z/1.wav 0\n",
        "1 id1/x-y/1.wav id1/z/2.wav\n0 id1/x-y/1.wav id2/z/1.wav\n",
    )
    assert voxceleb.speaker.tolist() == ["id1", "id2"]
    assert "speaker" not in read_texts("m_1 m_2 1\nm_1 m_3 0\n", "m_1 m_2 target\nm_1 m_3 nontarget\n")
    assert read_texts("1 5 2\n0 5 1\n", "1 5 target\n0 5 nontarget\n").model.tolist() == ["1", "0"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([CSV.replace("1.5", "nan")], "line 2: the score is NaN"),
        ([CSV.replace("-0.25", "")], "line 4: the score is missing"),
        ([CSV.replace("1.5", "#VALUE!")], "line 2: the score '#VALUE!' is not a number"),
        ([CSV.replace("1.5", '"1,500"').replace("-0.25", "3")], "line 2: the comma in '1,500' may mark"),
        ([CSV.replace(",", ";").replace("1.5", "1,5")], "line 2: the comma"),
        ([CSV.replace("True", "maybe")], "line 2: found 'maybe'"),
        ([CSV.replace("b.wav,7", "b.wav,")], "line 3: the speaker is empty"),
        ([CSV + "007,one,b.wav,7,3,False\n"], "lines 3 and 5: the trial '007 one b.wav' is doubled"),
        ([CSV.replace("007,1.5", "8,1.5")], "no target trials among 3"),
        ([CSV.splitlines()[0]], "holds no trials"),
        ([SCORES], "give their trial list"),
        ([SCORES + "a b\n", KALDI], "line 4: expected 3 fields"),
        ([CSV + "Bob,one,c.wav,bob,1,True\n"], "'Bob' and 'bob' .* letter case"),
        ([CSV + "08,one,c.wav,8,1,True\n"], "'08' and '8' .* leading zeros"),
        (["claim,phrase,path,speaker,spoken,score\na,Go,1,a,go,1\n"], "'Go' and 'go'"),
        ([CSV + "bob,one,c.wav,bob.,1,True\n"], "'bob' and 'bob.'"),
        ([BLIND], "nothing says which trials are targets"),
        ([BLIND, KEY.replace("IW", "")], "list, line 5: found ''"),
        ([BLIND, KEY.replace("b2", "b9")], "list, line 5: the trial 'ann go b9.wav' is missing"),
        (["\n", KALDI], "empty"),
        ([SCORES, KALDI + "bob-1 ann-2 nontarget\n"], "list, line 4: the trial 'bob-1 ann-2' is missing from .*scores"),
        ([SCORES + SCORES, KALDI], "scores, lines 1 and 4: .* doubled"),
        ([SCORES, VOXCELEB + "0 ann-1 ann-2\n"], "list, lines 1 and 4: .* doubled"),
        ([SCORES.replace("2.5", "NaN"), KALDI], "line 1: the score is NaN"),
        ([SCORES, KALDI.replace("nontarget", "target")], "no impostor trials"),
        ([SCORES, KALDI.replace("nontarget", "other")], "line 2: found 'other'"),
    ],
)
def test_errors_name_cause_and_line(read_texts, texts, message):
    with pytest.raises(SpeakerlabError, match=message):
        read_texts(*texts)


def test_export_keeps_names_scores_and_folds(tmp_path):
    names = ["Ann Lee", "#a/b 100%20", "김\N{NO-BREAK SPACE}성준"]
    rows = [
        (fold, claim, "open up", f"my takes/{speaker}.wav", speaker)
        for fold in (0, 1)
        for claim in names
        for speaker in names
    ]
    trials = pd.DataFrame(rows, columns=["fold", "claim", "phrase", "path", "speaker"]).astype({"claim": "category"})
    trials["score"] = np.r_[-np.inf, np.random.default_rng(0).normal(size=17)].astype(np.float32)
    trials["target"] = trials.claim == trials.speaker
    paths = tmp_path / "scores", tmp_path / "trials"
    write_kaldi(trials, *paths)
    written = [path.read_text("utf-8") for path in paths]
    assert written[1].startswith("Ann%20Lee/open%20up/0 Ann%20Lee/my%20takes/Ann%20Lee.wav target\n")
    reloaded = read_scores(*paths)
    for column in ("claim", "speaker", "score", "target"):
        assert reloaded[column].tolist() == trials[column].tolist()

    with pytest.raises(SpeakerlabError, match="doubled"):
        write_kaldi(trials.drop(columns="fold"), *paths)
    with pytest.raises(SpeakerlabError, match="a file each"):
        write_kaldi(trials, paths[0], paths[0])
    assert [path.read_text("utf-8") for path in paths] == written


def test_export_keeps_ids_of_kaldi_list(read_texts, tmp_path):
    write_kaldi(read_texts(SCORES, VOXCELEB), tmp_path / "s", tmp_path / "t")
    assert (tmp_path / "t").read_text() == KALDI


def test_label_column_overrides_names(read_texts):
    text = "claim,phrase,path,speaker,score,{}\na,go,1,a,3,{}\na,go,2,a,1,{}\nm7,go,3,a,2,{}\n"
    for cells in ("target True False True", "Target 1 0 1", "type TC TW TC", "key target nontarget target"):
        trials = read_texts(text.format(*cells.split()))
        assert trials.target.tolist() == [True, False, True]
        assert evaluate(trials).eer == 0


@pytest.mark.parametrize("ids", [("a", "b", "c"), ("5", "6", "7")])
def test_score_may_be_first_column(read_texts, ids):
    trials = read_texts("3 {0} {1}\n2 {0} {2}\n".format(*ids), "{0} {2} nontarget\n{0} {1} target\n".format(*ids))
    assert trials[["path", "score", "target"]].values.tolist() == [[ids[2], 2, False], [ids[1], 3, True]]


def test_labelled_scores_need_no_key(read_texts):
    assert read_texts("a b 2 target\na c 1 nontarget\n").target.tolist() == [True, False]


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        (BLIND, KEY),
        (BLIND, KEY.replace("target", "trial-type").replace(",", ";")),
        (BLIND, "model-id evaluation-file-id trial-type\nann_go a1 TC\nann_go a2 TW\nann_go b1 IC\nann_go b2 IW\n"),
        ("ann x.wav 9\nann b2.wav 0\nann b1.wav 1\nann a2.wav 2\nann a1.wav 3\n", KEY),
    ],
)
def test_four_way_key_may_cover_subset_of_blind_scores(read_texts, scores, key):
    trials = read_texts(scores, key)
    assert trials[["score", "trial_type"]].values.tolist() == [[3, "TC"], [2, "TW"], [1, "IC"], [0, "IW"]]
    result = evaluate(trials)
    assert (result.targets, result.impostors, result.left_aside, result.speakers) == (1, 3, 1, None)
    assert [kind.trials for kind in result.kinds] == [1, 1, 1, 1]
    assert "left aside" in str(result)


def test_key_and_score_columns_are_joined(read_texts):
    trials = read_texts(BLIND, "claim,phrase,path,speaker,gender\nann,go,b1.wav,bob,m\nann,go,a1.wav,ann,f\n")
    assert trials[["room", "gender", "target"]].values.tolist() == [["2", "m", False], ["1", "f", True]]


@pytest.mark.parametrize("dropped", [[], ["fold"], ["speaker"]])
def test_exported_trials_fuse_with_their_source(tmp_path, dropped):
    names = ["_u", "#v", "a-b", "a_b", "a/b", "Jo Kim", "007"]
    rows = [
        (claim, "open up", f"{speaker}\\{take}.wav", speaker, 2)
        for claim in names
        for speaker in names
        for take in range(3)
    ]
    trials = pd.DataFrame(rows[::-1], columns=["claim", "phrase", "path", "speaker", "fold"])
    trials["target"] = (trials.claim == trials.speaker) & ~trials.path.str.endswith("2.wav")
    trials["score"] = np.random.default_rng(0).normal(2 * trials.target)
    written = trials.drop(columns=dropped).sort_values("claim", ignore_index=True)
    write_kaldi(written, tmp_path / "s", tmp_path / "t")
    reloaded = read_scores(tmp_path / "s", tmp_path / "t")
    assert reloaded[written.columns].astype(str).equals(written.astype(str))
    np.testing.assert_allclose(fuse([trials, reloaded]).score, fuse([trials, trials]).score)


@pytest.mark.skipif(os.name == "nt", reason="no /dev/fd")
def test_scores_can_be_read_from_pipe():
    read_end, write_end = os.pipe()
    os.write(write_end, CSV.encode())
    os.close(write_end)
    assert len(read_scores(f"/dev/fd/{read_end}")) == 3
    os.close(read_end)


def test_command_accepts_key_and_groups_by_column(tmp_path):
    (tmp_path / "scores.csv").write_text(BLIND)
    (tmp_path / "key.csv").write_text(KEY)
    arguments = ["evaluate", f"{tmp_path}/scores.csv", "--trials", f"{tmp_path}/key.csv", "--by", "room", "--json"]
    actual = json.loads(CliRunner().invoke(main, arguments).stdout)
    assert (actual["eer"], actual["left_aside"], actual["by"]) == (0, 1, "room")
    assert {room: (row["targets"], row["eer"]) for room, row in actual["groups"].items()} == {
        "1": (1, 0),
        "2": (0, None),
    }


def test_file_names_may_start_with_a_tilde(read_texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kaldi(read_texts(SCORES, KALDI), "~1.scores", "~1.trials")
    assert read_scores("~1.scores", "~1.trials")["score"].tolist() == [1, -np.inf, 2.5]
