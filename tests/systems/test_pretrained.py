import shutil

import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.systems import network

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime", reason="needs onnxruntime, which has no build for Python 3.15")
pytest.importorskip("kaldi_native_fbank")

BOTH_SYSTEMS = pytest.mark.parametrize("name", ["pretrained", "hybrid"])


def write_model(path, *, seed=0, bands=80, name="feature", pooled=True, external=False, sample_rate=None):
    """A network whose embedding is the mean over time of a random projection's magnitude."""
    weights = np.random.default_rng(seed).normal(size=(bands, 96)).astype(np.float32)
    helper = onnx.helper
    nodes = [helper.make_node("MatMul", [name, "weights"], ["a"]), helper.make_node("Abs", ["a"], ["b"])]
    nodes += [helper.make_node("ReduceMean", ["b"], ["c"], axes=[1], keepdims=0)] * pooled
    source = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "frames", bands])
    result = helper.make_tensor_value_info("c" if pooled else "b", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "tiny", [source], [result], [onnx.numpy_helper.from_array(weights, "weights")])
    network_model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(network_model, {"sample_rate": str(sample_rate)} if sample_rate else {})
    path.parent.mkdir(exist_ok=True)
    onnx.save(network_model, path, save_as_external_data=external, location="model.onnx.data")
    return path


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "tiny.onnx")


@pytest.fixture(scope="module")
def corpus():
    return synthetic_corpus(7, ["25"], 5)


def extract_takes(system, corpus):
    return [[system.features(take.read()) for take in corpus.takes(speaker, "25")] for speaker in corpus.speakers]


@BOTH_SYSTEMS
def test_a_client_depends_on_the_background_alone_in_any_batch(name, model, corpus):
    takes = extract_takes(system := sl.make_system(name, model=model), corpus)
    background, tests = (
        system.enrol([speaker_takes[:2] for speaker_takes in takes[:5]]),
        [speaker_takes[0] for speaker_takes in takes[5:]],
    )
    scores = system.score(system.extend(background, [speaker_takes[:4] for speaker_takes in takes[5:]]), tests)
    assert scores[5:].argmax(axis=0).tolist() == [0, 1]
    assert system.score(system.extend(background, [takes[6][:4]]), tests[1:])[5, 0] == scores[6, 1]


def test_hybrid_score_is_weighted_sum_of_default_and_network(model, corpus):
    def compute_scores(system):
        takes = extract_takes(system, corpus)
        return system.score(
            system.enrol([speaker_takes[:4] for speaker_takes in takes]), [speaker_takes[4] for speaker_takes in takes]
        )

    expected = compute_scores(sl.make_system(mixtures=2)) + 0.3 * compute_scores(
        sl.make_system("pretrained", model=model)
    )
    assert compute_scores(sl.make_system("hybrid", model=model, mixtures=2)) == pytest.approx(expected, abs=0.01)


def test_network_runs_once_for_each_recording(model, corpus, monkeypatch):
    systems, runs = [sl.make_system(name, model=model) for name in ("pretrained", "hybrid")], []
    run = network._Encoder._run_network
    monkeypatch.setattr(network._Encoder, "_run_network", lambda self, frames: runs.append(1) or run(self, frames))
    for system in systems:
        sl.run_experiment(corpus, system)
    assert len(runs) == len(corpus.recordings)


def test_embedding_ignores_level_and_padding_but_not_the_window(model, corpus, tmp_path):
    audio, system = corpus.recordings[0].read(), sl.make_system("pretrained", model=model)
    plain, other = (system.features(take.read()) for take in (corpus.recordings[0], corpus.recordings[-1]))
    padded = system.features(sl.Audio(np.pad(audio.samples / 50, 16_000), audio.rate))
    assert np.linalg.norm(padded - plain) < 0.2 * np.linalg.norm(other - plain)
    wespeaker = sl.make_system("pretrained", model=write_model(tmp_path / "we.onnx", name="feats"))
    assert not np.allclose(wespeaker.features(audio), plain, atol=1e-4)


def test_results_follow_the_files_content(model, corpus):
    before = sl.run_experiment(corpus, sl.make_system("pretrained", model=model)).trials()["score"]
    copy = shutil.copy(model, model.with_name("copy.onnx"))
    assert sl.make_system("pretrained", model=copy) == sl.make_system("pretrained", model=model)
    write_model(model, seed=1)
    assert not np.allclose(
        before, sl.run_experiment(corpus, sl.make_system("pretrained", model=model)).trials()["score"]
    )


@BOTH_SYSTEMS
def test_a_saved_verifier_refuses_a_different_or_missing_model(name, model, corpus, tmp_path):
    verifier = sl.Verifier.enroll(corpus.select(takes=slice(4)), sl.make_system(name, model=model))
    verifier.save(saved := tmp_path / "voices")
    claim = "s02", "25", corpus.takes("s02", "25")[4]
    assert sl.Verifier.load(saved).verify(*claim) == verifier.verify(*claim)
    write_model(model, seed=1)
    with pytest.raises(sl.SpeakerlabError, match=r"tiny\.onnx is not the one used for enrolment"):
        sl.Verifier.load(saved)
    model.unlink()
    with pytest.raises(sl.SpeakerlabError, match=r"tiny\.onnx is missing"):
        sl.Verifier.load(saved)


@pytest.mark.parametrize("fault", [{"bands": 40}, {"pooled": False}, b"", b"version https://git-lfs.github.com"])
def test_a_file_that_is_no_speaker_model_is_named(fault, tmp_path):
    path = tmp_path / "other.onnx"
    write_model(path, **fault) if isinstance(fault, dict) else path.write_bytes(fault)
    with pytest.raises(sl.SpeakerlabError, match=r"other\.onnx: not an ONNX speaker model"):
        sl.make_system("hybrid", model=path)


def test_external_weights_are_read_from_beside_the_model_and_are_in_its_digest(model, corpus, tmp_path, monkeypatch):
    first, second = (write_model(tmp_path / str(seed) / "model.onnx", seed=seed, external=True) for seed in (0, 1))
    assert first.read_bytes() == second.read_bytes()
    monkeypatch.chdir(second.parent)
    audio, system = corpus.recordings[0].read(), sl.make_system("pretrained", model=first)
    assert system.features(audio) == pytest.approx(sl.make_system("pretrained", model=model).features(audio), abs=1e-6)
    shutil.copy(second.with_suffix(".onnx.data"), first.parent)
    assert sl.make_system("pretrained", model=first).digest != system.digest
    first.with_suffix(".onnx.data").unlink()
    with pytest.raises(sl.SpeakerlabError, match=r"keeps its weights in model\.onnx\.data"):
        sl.make_system("pretrained", model=first)


def test_filter_banks_are_computed_at_the_sample_rate_in_the_metadata(model, corpus, tmp_path):
    audio = corpus.recordings[0].read()
    tone = 0.1 * audio.samples.std() * np.sin(2 * np.pi * 6000 * np.arange(len(audio.samples)) / audio.rate)
    with_tone = sl.Audio((audio.samples + tone * (np.abs(audio.samples).cumsum() > 50)).astype("f4"), audio.rate)
    wide, narrow = (
        np.linalg.norm(system.features(with_tone) - system.features(audio))
        for path in (model, write_model(tmp_path / "8k.onnx", sample_rate=8000))
        for system in [sl.make_system("pretrained", model=path)]
    )
    assert narrow < 0.2 * wide  # 6 kHz is above the Nyquist frequency of the second model


@BOTH_SYSTEMS
def test_a_model_must_be_given(name):
    with pytest.raises(sl.SpeakerlabError, match="needs `model`"):
        sl.make_system(name)
