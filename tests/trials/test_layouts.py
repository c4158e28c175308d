"""The same nine trials, in the layouts that other toolkits write."""

import pytest

from speakerlab.evaluation.summary import evaluate
from speakerlab.support import tables
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials import trial_lists
from speakerlab.trials.score_files import read_scores

CLAIMS, SPEAKERS = [11, 12, 13, 11, 12, 13, 11, 12, 13], [11, 12, 13, 12, 13, 11, 14, 14, 14]
SCORES = [2.5, 1.25, -0.5, 0.75, 0.25, -1.5, -2.0, -2.25, -3.0]
TARGETS = [True] * 3 + [False] * 6


def format_file(template):
    """Format each trial with the last line of `template`. Any earlier lines are the header."""
    *header, line = template.split("\n")
    for index, (claim, speaker, score, target) in enumerate(zip(CLAIMS, SPEAKERS, SCORES, TARGETS, strict=True)):
        fields = {"c": claim, "s": speaker, "i": index, "e": f"p{claim}-enr", "t": f"p{speaker}-t{index}", "x": score}
        fields |= {"word": "target" if target else "nontarget", "bit": int(target), "sign": 2 * target - 1}
        fields |= {
            "hot": "Y,N,N,N" if target else "N,N,Y,N",
            "noise": 7.5 + index,
            "comma": str(score).replace(".", ","),
        }
        header.append(line.format(**fields))
    return "\n".join(header) + "\n"


@pytest.fixture
def read_texts(tmp_path):
    def read_texts(*texts):
        paths = [tmp_path / name for name in ("scores", "key")[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return read_scores(*paths)

    return read_texts


LAYOUTS = {
    "kaldi": ["{e} {t} {x}", "{e} {t} {word}"],
    "kaldi compute-eer": ["{x} {word}"],
    "kaldi numeric ids": ["{c} {i} {x}", "{c} {i} {bit}"],
    "kaldi decimal comma": ["{e}\t{t}\t{comma}\t{word}"],
    "voxsrc": ["{x} {e} {t}", "{bit} {e} {t}"],
    "wespeaker": ["{e} {t} {x} {word}"],
    "wespeaker as-norm": ["{e} {t} {x} {word} {noise} {noise} 0.2 0.3"],
    "3d-speaker": ["{e} {t} {word} {x}"],
    "speechbrain": ["{e} {t} {bit} {x:f}"],
    "speechbrain with key": ["id{c}/v/001 id{s}/w/00{i} {bit} {x}", "{bit} id{c}/v/001.wav id{s}/w/00{i}.wav"],
    "label first": ["{bit} {e} {t} {x}"],
    "bob csv": ["probe_reference_id,probe_subject_id,probe_key,bio_ref_subject_id,score\n{i},{s},{t},{c},{x}"],
    "bob templates": [
        "probe_template_id,probe_subject_id,bio_ref_template_id,bio_ref_subject_id,score\n{i},{s},{e},{c},{x}"
    ],
    "bob 4 columns": ["{c} {s} {t} {x}"],
    "bob 5 columns": ["{c} {e} {s} {t} {x}"],
    "bob.measure": ["{sign} {x}"],
    "sre18": [
        "modelid\tsegmentid\tside\tLLR\n{e}\t{t}.sph\ta\t{x}",
        "modelid\tsegmentid\tside\ttargettype\tphone_num_match\tgender\n{e}\t{t}.sph\ta\t{word}\tN\tmale",
    ],
    "sre21": ["modelid\tsegmentid\tLLR\n{e}\t{t}.flac\t{x}", "modelid\tsegmentid\ttargettype\n{e}\t{t}\t{word}"],
    "sre12": ["{c},{t},A,{x}", "{c},{t},a,{word},known"],
    "reddots": ["{e} {t} {x}", "{e},{t},{hot}"],
    "trailing separator": ["{e},{t},{x},", "{e},{t},{hot},"],
    "asvspoof 2019": ["bonafide {word} {x}"],
    "asvspoof with speaker": ["{e} bonafide {word} {x}"],
    "asvspoof 2021": ["{e} {t} {x}", "{e} {t} alaw ita_tx bonafide {word} notrim eval"],
    "asvspoof 5": [
        "spk\tfilename\tcm-score\tasv-score\tsasv-score\n{e}\t{t}\t{noise}\t{x}\t{noise}",
        "spk\tfilename\tcm-label\tasv-label\n{e}\t{t}\tbonafide\t{word}",
    ],
    "asvspoof 5 integrated": ["spk filename cm-score asv-score sasv-score asv-label\n{e} {t} - - {x} {word}"],
    "phrase_score first": ["claim,phrase,path,speaker,phrase_score,score\n{c},go,{t},{s},{noise},{x}"],
    "phrase_score with ids": ["enrol test phrase_score llr label\n{e} {t} {noise} {x} {bit}"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_same_scores_and_labels(read_texts, layout):
    trials = read_texts(*map(format_file, LAYOUTS[layout]))
    assert (trials.score.tolist(), trials.target.tolist()) == (SCORES, TARGETS)
    assert evaluate(trials).eer == pytest.approx(1 / 3)


@pytest.mark.parametrize("layout", ["wespeaker", "speechbrain with key", "bob csv", "bob 4 columns", "bob 5 columns"])
def test_layout_gives_speakers_for_intervals(read_texts, layout):
    assert evaluate(read_texts(*map(format_file, LAYOUTS[layout]))).speakers == 4


@pytest.mark.parametrize("layout", ["kaldi", "reddots", "sre18", "kaldi decimal comma", "bob.measure"])
def test_result_is_independent_of_chunk_size(read_texts, monkeypatch, layout):
    expected = read_texts(*map(format_file, LAYOUTS[layout]))
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 2)
    monkeypatch.setattr(trial_lists, "_SAMPLE_CHUNKS", 2)
    assert read_texts(*map(format_file, LAYOUTS[layout])).equals(expected)


@pytest.mark.parametrize("has_key", [False, True])
def test_spoof_trials_are_counted_and_excluded(read_texts, has_key):
    spoofs = [f"p11-enr fake{index}" for index in range(30)]
    key = "".join(f"{ids} A07 spoof\n" for ids in spoofs) + format_file("{e} {t} bonafide {word}")
    scores = [9.5] * 30 + SCORES
    lines = [
        " ".join(line.split()[: 2 if has_key else 4]) + f" {score}\n"
        for line, score in zip(key.splitlines(), scores, strict=True)
    ]
    result = evaluate(read_texts("".join(lines), *[key] * has_key))
    assert (result.targets, result.impostors, result.spoofs, result.left_aside) == (3, 6, 30, 0)
    assert result.eer == pytest.approx(1 / 3) and "set aside: 30" in str(result)


def test_two_sides_of_a_segment_are_separate_trials(read_texts):
    key = "modelid segmentid side targettype\nm s a target\nm s b nontarget\n"
    assert read_texts("modelid segmentid side LLR\nm s b 1\nm s a 2\n", key).score.tolist() == [2, 1]


def test_reddots_columns_give_trial_types(read_texts):
    key = "m w,Y,N,N,N\nm x,N,Y,N,N\nm y,N,N,Y,N\nm z,N,N,N,Y\n".replace(" ", ",")
    scores = "m w 1\nm x 2\nm y 3\nm z 4\n"
    assert read_texts(scores, key).trial_type.tolist() == ["TC", "TW", "IC", "IW"]
    with pytest.raises(SpeakerlabError, match="line 4: found 'YNNY'"):
        read_texts(scores, key.replace("N,N,N,Y", "Y,N,N,Y"))


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        (["{e} {t} {noise} {x} {word}"], "columns 3 and 4 could each be the score; add a header"),
        (["{e} {t} {bit} {bit}"], "columns 3 and 4 could each be the score"),
        (["{e} {t} {word} {word} {x}"], "columns 3 and 4 could each be the label"),
        (["core m {e} {t} t {x}"], "could each be an ID or a label"),
        (["{t} - bonafide {x}"], "give the ASV file"),
        (["{e} {t} {word}"], "no column holds numbers"),
        (["{x}", "{e} {t} {word}"], "scores: has no `enrol` and `test` IDs"),
        (["model test label key score\n{e} {t} {bit} {bit} {x}"], "both 'label' and 'key' could be the target"),
        (["enrol test phrase_score label\n{e} {t} {x} {bit}"], "no column named score"),
        (["claim,phrase,path,speaker,phrase_score\n{c},go,{t},{s},{x}"], "no column named score"),
    ],
)
def test_ambiguous_roles_raise_with_cause(read_texts, templates, message):
    with pytest.raises(SpeakerlabError, match=message):
        read_texts(*map(format_file, templates))


def test_file_over_limit_is_refused_before_parsing(read_texts, monkeypatch):
    monkeypatch.setattr(trial_lists, "MAX_TRIALS", 100)
    with pytest.raises(SpeakerlabError, match="more than 100 trials"):
        read_texts("no scores here\n" * 200)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["target-column.csv"], {"targets": 2, "eer": 0}),
        (["distances.csv"], {"eer": 1, "looks_reversed": True}),
        (["score-first.txt", "score-first-trials.txt"], {"targets": 2, "eer": 0}),
        (["reddots.txt", "reddots-trials.txt"], {"targets": 4, "impostors": 6, "right_phrase_eer": 0.25}),
        (["asvspoof.txt"], {"targets": 4, "impostors": 4, "eer": 0.25, "spoofs": 2}),
        *(
            (names.split(), {"targets": 4, "impostors": 4, "eer": 0.25})
            for names in (
                "speechbrain.txt",
                "speechbrain.txt speechbrain-trials.txt",
                "wespeaker-asnorm.txt",
                "bob.csv",
                "nist.tsv nist-trials.tsv",
            )
        ),
    ],
)
def test_sample_files_give_documented_results(real_speech, names, expected):
    if not (directory := real_speech.parent / "cases").is_dir():
        pytest.skip("no sample score files beside the speech data")
    result = evaluate(read_scores(*(directory / name for name in names))).as_dict()
    assert {name: result[name] for name in expected} == expected
