import csv
import random

import numpy as np
import pytest

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.tables import read_table, write_table

CLEAN = "path,speaker\na b.wav,007\nc.wav,김민수\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", " | ").encode(),
        ("sep=,\nVoices, spring term\n,\n" + CLEAN + ",\n\n").encode(),
        '"Speaker", Note ,PATH,\n007,"x,\ny",a b.wav,\n,,,\n"Speaker", Note ,PATH,\n김민수,, "c.wav"'.encode(),
    ],
)
def test_encodings_and_separators_read_the_same(tmp_path, data):
    (tmp_path / "t.csv").write_bytes(data)
    table = read_table(tmp_path / "t.csv", ["path", "speaker"])
    assert (table["path"], table["speaker"]) == (["a b.wav", "c.wav"], ["007", "김민수"])


def test_rows_keep_line_numbers_and_short_rows_are_padded(tmp_path):
    (tmp_path / "t.csv").write_text("Title\n\npath,speaker\na,b\n\nc\n,d\n")
    table = read_table(tmp_path / "t.csv", ["path"])
    assert list(zip(table.lines, table["path"], table["speaker"], strict=True)) == [
        (4, "a", "b"),
        (6, "c", ""),
        (7, "", "d"),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"file,speaker\na,b\n", "no column named path.*line 1 is 'file,speaker'"),
        (b"path,speaker,Path\na,b,c\n", "two columns are named 'path'"),
        (b"path,speaker\na,b\nc,Kim, Min\n", "line 3: 3 cells under 2"),
        (b'path,speaker\na,b\n"c,d\ne,f\n', "line 3.*quotation mark"),
        (CLEAN.encode("cp949"), "line 3: not UTF-8.*CSV UTF-8"),
    ],
)
def test_malformed_file_raises_with_cause(tmp_path, data, message):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(SpeakerlabError, match=f"t.csv.*{message}"):
        read_table(tmp_path / "t.csv", ["path", "speaker"])


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    cells = ["=1+1", "+a", "-2+3", "@x", "\tx", "\rx", "-1.5", "-inf", -1.5, np.float64(-0.1), np.float32(2), None]
    write_table(tmp_path / "t.csv", ["=name"], [[cell] for cell in cells])
    with (tmp_path / "t.csv").open(newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written[:7] == ["'=name", "'=1+1", "'+a", "'-2+3", "'@x", "'\tx", "'\rx"]
    assert written[7:] == ["-1.5", "-inf", "-1.5", "-0.1", "2.0", ""]


def test_arbitrary_text_round_trips(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("'=-+@ \t\r\n\",;1a김", k=rng.randrange(6))) for _ in range(5000)]
    write_table(tmp_path / "t.csv", ["row", "text"], list(enumerate(texts)))
    assert read_table(tmp_path / "t.csv", ["row", "text"])["text"] == texts


def test_failed_write_keeps_existing_file(tmp_path):
    write_table(tmp_path / "t.csv", ["a"], [["old"]])
    with pytest.raises(ZeroDivisionError):
        write_table(tmp_path / "t.csv", ["a"], ([1 / n] for n in (1, 0)))
    assert read_table(tmp_path / "t.csv", ["a"])["a"] == ["old"]
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_line_numbers_count_quoted_line_breaks_across_chunks(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"path,note\n" + b'a,"x\r\ny"\nb,z\n' * 1000)
    lines = read_table(tmp_path / "t.csv", ["path"]).lines
    assert list(lines) == [line for start in range(1, 3000, 3) for line in (start + 2, start + 3)]
