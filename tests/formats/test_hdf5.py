import gzip
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given

import codegen
from codegen import CodegenError
from codegen.model import Example
from codegen.model.probes import probes
from tests.support.editing import edited, put
from tests.support.policies import DATA, WRITTEN_BY_RLTOOLS, checkpoint, policies

WEIGHTS = "actor/layers/0/weights/parameters"


def stored_example(path):
    with h5py.File(path) as file:
        names = ("inputs/0", "outputs/0") if "inputs" in file["example"] else ("input", "output")
        return [file["example"][name][()] for name in names]


@pytest.mark.parametrize("path", WRITTEN_BY_RLTOOLS, ids=lambda path: path.stem)
def test_the_reference_gives_the_actions_that_rltools_gave(path):
    observations, actions = stored_example(path)
    assert np.abs(codegen.load(path).run(observations) - actions).max() < 1e-6


def test_the_2025_layout(tmp_path):
    with edited("gru.h5", tmp_path / "old.h5") as file:
        for path in ("actor/layers/0/biases/parameters", "actor/layers/2/biases/parameters"):
            put(file, path, file[path][()][None])
        for name in ("input", "output"):
            file.move(f"example/{name}s/0", f"example/{name}")
            del file[f"example/{name}s"]
    assert codegen.load(tmp_path / "old.h5").example_error < 1e-6


def test_a_file_as_other_tools_store_it(tmp_path):
    with edited("gru.h5", tmp_path / "repacked") as file:
        put(file, WEIGHTS, file[WEIGHTS][()].astype(">f4"), compression="gzip", shuffle=True)
        file["actor/layers/0"].attrs["type"] = np.bytes_("dense")
        file["critic"] = h5py.SoftLink("/nowhere")
    (tmp_path / "zipped").write_bytes(gzip.compress((tmp_path / "repacked").read_bytes()))
    assert codegen.load(tmp_path / "zipped").example_error < 1e-6


def test_layers_are_in_numeric_order(tmp_path):
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file.create_group("actor").attrs["type"] = "sequential"
        for index in range(12):
            layer = file.create_group(f"actor/layers/{index}")
            layer.attrs.update(type="dense", activation_function="IDENTITY")
            layer["weights/parameters"], layer["biases/parameters"] = [[2.0]], [float(index)]
    assert codegen.load(tmp_path / "deep.h5").run([[[0]]]) == sum(i * 2 ** (11 - i) for i in range(12))


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("gru_fast.h5", {"gru": "fast"}, "`gru='exact'` or `gru='fast'`"),
        ("multi_agent.h5", {"agents": 2}, "`agents=N`"),
    ],
)
def test_without_an_example_an_option_settles_what_is_not_stored(tmp_path, name, option, message):
    with edited(name, tmp_path / name) as file:
        del file["example"]
    with pytest.raises(CodegenError, match=message):
        codegen.load(tmp_path / name)
    observations, actions = stored_example(checkpoint(name))
    assert np.abs(codegen.load(tmp_path / name, **option).run(observations) - actions).max() < 1e-6


@pytest.mark.parametrize(
    ("name", "option"),
    [("gru_fast.h5", {"gru": "exact"}), ("multi_agent.h5", {"agents": 3}), ("mlp.h5", {"agents": 2})],
)
def test_an_option_cannot_overrule_the_example(name, option):
    with pytest.raises(CodegenError):
        codegen.load(checkpoint(name), **option)


def test_an_example_that_fits_both_kinds_of_gru_settles_nothing(tmp_path):
    with edited("gru.h5", tmp_path / "mute.h5") as file:
        file["actor/layers/2/weights/parameters"][...] = 0
        file["example/outputs/0"][...] = file["actor/layers/2/biases/parameters"][()]
    with pytest.raises(CodegenError, match="the example fits both"):
        codegen.load(tmp_path / "mute.h5")


def relink(file, path, link):
    del file[path]
    file[path] = link


def virtual(file):
    layout = h5py.VirtualLayout((12, 22), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "weights", (12, 22))
    del file[WEIGHTS]
    file.create_virtual_dataset(WEIGHTS, layout)


def fan_out(file):
    level = file.create_group("actor/extra")
    for _ in range(25):
        below = level.create_group("a")
        level["b"], level = below, below


DAMAGE = {
    r"layers/0: weights\[1, 2\] is nan": lambda file: file[WEIGHTS].__setitem__((1, 2), np.nan),
    "does not reproduce its own example": lambda file: file["example/outputs/0"].__setitem__((11, 2, 3), 9),
    "layer 1 gives 10 values, but layer 2 takes 9": lambda file: put(
        file, "actor/layers/2/weights/parameters", np.ones((4, 9))
    ),
    "layers/1: unknown layer type 'conv2d'": lambda file: file["actor/layers/1"].attrs.modify(
        "type", "conv2d"
    ),
    "layers/0: unknown activation 'ELU'": lambda file: file["actor/layers/0"].attrs.modify(
        "activation_function", "ELU"
    ),
    "'type' is missing": lambda file: file["actor/layers/2"].attrs.__delitem__("type"),
    "'activation_function' is missing": lambda file: file["actor/layers/2"].attrs.__delitem__(
        "activation_function"
    ),
    "'layers/1' is missing": lambda file: file.move("actor/layers/1", "actor/layers/7"),
    "'example/outputs/0' is missing": lambda file: file.__delitem__("example/outputs"),
    "no group 'actor'": lambda file: file.move("actor", "model"),
    "makes a cycle": lambda file: relink(file, "actor/layers/1", file["actor"]),
    "is a link": lambda file: relink(file, "actor/layers/1", h5py.SoftLink("/actor/layers/1")),
    "other files": lambda file: relink(file, WEIGHTS, h5py.ExternalLink("other.h5", "weights")),
    "in another file": lambda file: put(
        file, WEIGHTS, shape=(12, 22), dtype="f4", external=[("other", 0, 1056)]
    ),
    "never opened": virtual,
    "entries is over the limit": fan_out,
    "levels of nesting": lambda file: file.create_group("actor" + "/a" * 40),
    r"claims the shape \[1000000, 1000000\]": lambda file: put(
        file, WEIGHTS, shape=(10**6, 10**6), dtype="f4", chunks=(8, 8)
    ),
    "never written": lambda file: put(file, WEIGHTS, shape=(12, 22), dtype="f4"),
    "not floating-point": lambda file: put(file, WEIGHTS, np.full((12, 22), b"x")),
    "compression plug-in": lambda file: put(
        file, WEIGHTS, shape=(12, 22), dtype="f4", compression=32015, allow_unknown_filter=True
    ),
    "has version 4": lambda file: file.create_group("policy_codegen").attrs.create("version", "4"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_is_refused_with_its_cause(tmp_path, message):
    with edited("gru.h5", tmp_path / "bad.h5") as file:
        DAMAGE[message](file)
    with pytest.raises(CodegenError, match=f"bad.h5: .*{message}"):
        codegen.load(tmp_path / "bad.h5")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (checkpoint("gru.h5").read_bytes()[:20_000], "cut short"),
        (gzip.compress(bytes(range(256)))[:50], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "not an RLtools checkpoint"),
    ],
    ids=["empty", "cut", "cut gzip", "pointer", "web page"],
)
def test_a_file_that_is_no_checkpoint_is_refused(tmp_path, content, message):
    (tmp_path / "bad.h5").write_bytes(content)
    with pytest.raises(CodegenError, match=message):
        codegen.load(tmp_path / "bad.h5")


@given(policies(widest=9))
def test_any_policy_survives_saving(tmp_path_factory, policy):
    path, observations = tmp_path_factory.mktemp("saved") / "policy.h5", probes(policy, 3)
    codegen.save(policy, path)
    assert np.array_equal(codegen.load(path).run(observations), policy.run(observations))


def test_the_example_in_a_saved_file_is_the_actors_alone(tmp_path):
    policy = replace(codegen.load(DATA / "version_1.h5"), observation_clip=None, example=None)
    policy = replace(policy, example=Example.drawn(policy.network, 4, 2, np.float32))
    codegen.save(policy, tmp_path / "saved.h5")
    with h5py.File(tmp_path / "saved.h5", "r+") as file:
        del file["policy_codegen"]
    bare = codegen.load(tmp_path / "saved.h5")
    assert bare.action_scale is None and bare.example_error < 1e-6
    with pytest.raises(CodegenError, match="does not reproduce"):
        replace(policy, example=Example(bare.example.observations, bare.example.actions))


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        (
            "version_1.h5",
            "clip to [-2, inf]; standardize; gru fast; dense identity;"
            " clip to [-1..0, 0.25..1]; scale by 2..3, add -1..1",
        ),
        ("version_1.tar", "gru fast; dense identity; td3 clamp to [-1, 1]; clip to [-1, 1]"),
    ],
)
def test_version_1_of_our_group_opens_whole(name, layers):
    policy = codegen.load(DATA / name)
    assert "; ".join(str(leaf) for leaf, _ in policy.network.leaves()) == layers
    assert (policy.name, policy.control_hz, policy.action_meaning) == ("version 1", 250, "rotor speeds")
    assert policy.meta == '{"environment": {"name": "test"}}' and policy.example_error < 1e-6


def test_a_broken_string_heap_is_refused_before_hdf5_can_hang_on_it(tmp_path):
    content = bytearray(checkpoint("gru.h5").read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "bad.h5").write_bytes(content)
    with pytest.raises(CodegenError, match="heap of strings"):
        codegen.load(tmp_path / "bad.h5")
