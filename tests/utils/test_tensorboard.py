"""SummaryWriter, by reading its events back as TensorBoard does. All tests but one need the `tensorboard` extra."""

import importlib.util
import io
import subprocess
import sys
import wave

import numpy as np
import pytest

import numtensor as torch
from numtensor.utils.tensorboard import SummaryWriter

needs_tensorboard = pytest.mark.skipif(not importlib.util.find_spec("tensorboard"), reason="needs tensorboard")


def test_without_the_package_only_a_writer_fails(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.event_file_writer", None)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        SummaryWriter(tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def writer(tmp_path):
    pytest.importorskip("tensorboard")
    with SummaryWriter(tmp_path / "run") as writer:
        yield writer


def events_in(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder)).Reload()


def read(writer, run=""):
    writer.flush()
    return events_in(f"{writer.get_logdir()}/{run}")


def tensor_of(events, tag):
    from tensorboard.util.tensor_util import make_ndarray

    return make_ndarray(events.Tensors(tag)[0].tensor_proto)


def picture(content):
    from PIL import Image

    return Image.open(io.BytesIO(content))


def pixels_of(events, tag):
    return np.asarray(picture(events.Images(tag)[0].encoded_image_string))


def test_scalars_text_and_tensors(writer):
    values = [0.5, np.float32(1), torch.ones(1, requires_grad=True) * 2, torch.tensor(3, dtype=torch.bfloat16)]
    for step, value in enumerate(values):
        writer.add_scalar("loss/train", value, torch.tensor(step), walltime=7.0)
    writer.add_scalar("exact", 0.1, double_precision=True)
    writer.add_scalars("a/b", {"/../../up": 1, "down": 2}, 5)
    writer.add_text("note", "é *b*")
    writer.add_tensor("weights", torch.tensor([[1, 2]]))
    events = read(writer)
    found = [(each.wall_time, each.step, each.value) for each in events.Scalars("loss/train")]
    assert found == [(7, 0, 0.5), (7, 1, 1), (7, 2, 2), (7, 3, 3)]
    assert (tensor_of(events, "exact").item(), tensor_of(events, "weights").tolist()) == (0.1, [[1, 2]])
    assert tensor_of(events, "note/text_summary").tolist() == ["é *b*".encode()]
    assert [read(writer, run).Scalars("a/b")[0].value for run in ("a_b__.._.._up", "a_b_down")] == [1, 2]


def test_histograms(writer):
    writer.add_histogram("three", torch.tensor([0.0, 1, 1, 6]), bins=3)
    writer.add_histogram("merged", np.arange(11), bins=5, max_bins=2)
    with pytest.warns(UserWarning, match="NaN or infinite"):
        writer.add_histogram("default", torch.tensor([-3, 0.5, np.inf]))
    three, merged, default = (read(writer).Histograms(tag)[0].histogram_value for tag in ("three", "merged", "default"))
    assert (three.min, three.max, three.num, three.sum, three.sum_squares) == (0, 6, 4, 8, 38)
    assert (three.bucket_limit, three.bucket) == ([0, 2, 4, 6], [0, 3, 0, 1])
    assert (merged.bucket_limit, merged.bucket) == ([0, 6, 10], [0, 6, 5])
    assert sum(default.bucket) == default.num == 2 and 0.5 < default.bucket_limit[-1] <= 0.55


def test_images_figures_and_videos(writer):
    from matplotlib.figure import Figure

    colours = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    writer.add_image("bytes", torch.from_numpy(colours))
    writer.add_image("grey", torch.tensor([[-1, 0.5, 2]]), dataformats="WH")
    writer.add_images("batch", np.arange(1, 11, dtype=np.uint8).reshape(10, 1, 1, 1))
    writer.add_image_with_boxes("boxes", np.zeros((3, 20, 20)), [[2, 2, 15, 15]], rescale=2, labels=["a"])
    writer.add_figure("figure", Figure((1, 2), 10, facecolor="blue"))
    writer.add_video("video", np.linspace(0, 1, 3).reshape(1, 3, 1, 1, 1))
    events = read(writer)
    assert pixels_of(events, "bytes").tolist() == colours.transpose(1, 2, 0).tolist()
    assert pixels_of(events, "grey").tolist() == [[[0] * 3], [[127] * 3], [[255] * 3]]
    assert pixels_of(events, "batch")[..., 0].tolist() == [[*range(1, 9)], [9, 10, *[0] * 6]]
    assert pixels_of(events, "boxes")[[0, 30], [0, 20]].tolist() == [[0, 0, 0], [255, 0, 0]]
    assert pixels_of(events, "figure").tolist() == [[[0, 0, 255]] * 10] * 20
    assert picture(events.Images("video")[0].encoded_image_string).n_frames == 3


def test_audio_pr_curves_meshes_and_charts(writer):
    from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

    writer.add_audio("sound", torch.tensor([[0, 0.5, -1]]), sample_rate=8000)
    writer.add_pr_curve("curve", torch.tensor([False, True, True]), torch.tensor([0.1, 0.5, 1]), num_thresholds=3)
    writer.add_mesh("cloud", torch.ones(1, 2, 3), torch.zeros(1, 2, 3))
    writer.add_custom_scalars_marginchart(["mean", "low", "high"])
    events = read(writer)
    with wave.open(io.BytesIO(events.Audio("sound")[0].encoded_audio_string)) as sound:
        assert (sound.getframerate(), np.frombuffer(sound.readframes(9), np.int16).tolist()) == (
            8000,
            [0, 16383, -32767],
        )
    expected = [[2, 2, 1], [1, 0, 0], [0, 1, 1], [0, 0, 1], [2 / 3, 1, 1], [1, 1, 0.5]]
    np.testing.assert_allclose(tensor_of(events, "curve"), expected)
    assert events.PluginTagToContent("mesh").keys() == {"cloud_VERTEX", "cloud_COLOR"}
    layout = Layout.FromString(tensor_of(events, "custom_scalars__config__").item())
    assert layout.category[0].chart[0].margin.series[0].upper == "high"


def test_hyperparameters(writer):
    from tensorboard.plugins.hparams import metadata

    settings = {"lr": torch.tensor(0.5), "kind": "sgd", "bias": True, "unset": None}
    writer.add_hparams(settings, {"accuracy": 0.75}, {"kind": ["sgd", "adam"]}, "trial")
    events = read(writer, "trial")
    contents = events.PluginTagToContent("hparams")
    values = metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG]).hparams
    experiment = metadata.parse_experiment_plugin_data(contents[metadata.EXPERIMENT_TAG])
    assert (values["lr"].number_value, values["kind"].string_value, values["bias"].bool_value) == (0.5, "sgd", True)
    assert list(experiment.hparam_infos[1].domain_discrete) == ["sgd", "adam"] and len(values) == 3
    assert events.Scalars(experiment.metric_infos[0].name.tag)[0].value == 0.75


def test_embeddings(writer, tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector import ProjectorConfig

    run = tmp_path / "run"
    for _ in range(2):
        writer.add_embedding(torch.ones(1, 1), torch.tensor([4]))
    writer.add_embedding(torch.eye(2), [["a\tb", 1], ["c\n", 2]], torch.ones(2, 1, 2, 3), 3, "../..", ["word", "n"])
    first, second = text_format.Parse((run / "projector_config.pbtxt").read_text(), ProjectorConfig()).embeddings
    assert (run / first.metadata_path).read_text() == "4\n"
    assert np.loadtxt(run / second.tensor_path).tolist() == [[1, 0], [0, 1]]
    assert (run / second.metadata_path).read_text() == "word\tn\na\\tb\t1\nc\\n\t2\n"
    assert picture((run / second.sprite.image_path).read_bytes()).size == (6, 4)
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize(
    ("log", "error", "message"),
    [
        (lambda w: w.add_scalar("x", torch.ones(2)), ValueError, "one number"),
        (lambda w: w.add_scalar("x", 1j), TypeError, "complex"),
        (lambda w: w.add_scalar("x", "1"), TypeError, "not str"),
        (lambda w: torch.vmap(lambda x: w.add_scalar("x", x))(torch.ones(2)), RuntimeError, "under vmap"),
        (lambda w: w.add_histogram("x", []), ValueError, "empty"),
        (lambda w: w.add_image("x", np.ones((5, 5, 3))), ValueError, "order of dims"),
        (lambda w: w.add_pr_curve("x", [1], [2.0]), ValueError, "sigmoid"),
        (lambda w: w.add_hparams({"sizes": [1, 2]}, {}), ValueError, "'sizes'"),
        (lambda w: w.add_embedding(np.eye(2), ["a"]), ValueError, "1 labels for 2"),
        (lambda w: w.add_graph(torch.nn.ReLU(), torch.ones(1)), NotImplementedError, "make_graph"),
    ],
    ids=range(10),
)
def test_what_cannot_be_logged_leaves_nothing(log, error, message, writer, tmp_path):
    with pytest.raises(error, match=message):
        log(writer)
    assert not read(writer).Tags()["scalars"] and len(list((tmp_path / "run").iterdir())) == 1


@pytest.mark.filterwarnings("ignore:.*compile")
def test_a_compiled_step_logs_each_time(writer):
    step = torch.compile(lambda x: (writer.add_scalar("x", 1.0), x + 1)[1])
    for _ in range(4):
        step(torch.ones(1))
    assert len(read(writer).Scalars("x")) == 4


@needs_tensorboard
def test_a_resumed_run_that_is_never_closed(tmp_path):
    script = """if True:
        import sys
        from numtensor.utils.tensorboard import SummaryWriter
        with SummaryWriter(sys.argv[1]) as first:
            first.add_scalar("x", 1, 1), first.add_scalar("x", 2, 2), first.add_scalar("x", 3, 3)
        SummaryWriter(sys.argv[1], purge_step=2).add_scalar("x", 20, 2)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert [each.value for each in events_in(tmp_path).Scalars("x")] == [1, 20]
