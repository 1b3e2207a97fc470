import io
import tarfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from codegen.model import MLP, Clip, Example, Policy, Rescale, Sequential, Standardize, TD3Sampling
from codegen.model.containers import cast
from codegen.model.training import Score
from tests.support.policies import WRITTEN_BY_RLTOOLS, Seeded, checkpoint, raptor_shaped

ONES = np.ones(2)


def entries(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def pack(path, files, prefix="", keep=lambda name: True):
    with tarfile.open(path, "w") as archive:
        for name in filter(keep, files):
            entry = tarfile.TarInfo(prefix + name)
            entry.size = len(files[name])
            archive.addfile(entry, io.BytesIO(files[name]))
    return path


def as_rltools_sees_it(policy, folder):
    codegen.save(policy, folder / "ours.tar")
    return pack(
        folder / "bare.tar", entries(folder / "ours.tar"), keep=lambda name: "policy_codegen" not in name
    )


@pytest.mark.parametrize("name", ["gru", "ppo"])
def test_rltools_tar_and_hdf5_hold_the_same_policy(name):
    tar, hdf5 = (codegen.load(checkpoint(name + suffix)) for suffix in (".tar", ".h5"))
    assert np.abs(tar.run(hdf5.example.observations) - hdf5.example.actions).max() < 1e-6
    assert (tar.name, tar.meta) == (hdf5.name, hdf5.meta)


@pytest.mark.parametrize("path", WRITTEN_BY_RLTOOLS, ids=lambda path: path.stem)
def test_every_checkpoint_survives_a_tar(tmp_path, path):
    policy = codegen.load(path)
    codegen.save(policy, tmp_path / "policy.tar")
    again, observations = codegen.load(tmp_path / "policy.tar"), policy.example.observations
    assert np.array_equal(again.run(observations), policy.run(observations))


def test_a_tar_that_was_unpacked_and_packed_again(tmp_path):
    files = dict(reversed(entries(checkpoint("gru.tar")).items()))
    assert codegen.load(pack(tmp_path / "again", files, prefix="./")).example_error < 1e-6


def test_bfloat16(tmp_path):
    files = {
        "actor/meta": b"type: dense\nactivation_function: IDENTITY\n",
        "actor/weights/parameters/meta": b"type: matrix\ndtype: bf16\nrows: 1\ncols: 1\n",
        "actor/weights/parameters/data": b"\xc0\x3f",
        "actor/biases/parameters/meta": b"type: tensor\ndtype: bf16\nnum_dims: 1\ndim_0: 1\n",
        "actor/biases/parameters/data": b"\x00\xc0",
    }
    assert codegen.load(pack(tmp_path / "half.tar", files)).run([[[4]]]) == 1.5 * 4 - 2


def test_a_tar_cut_at_any_block_is_refused_or_whole(tmp_path):
    content, whole = checkpoint("ppo.tar").read_bytes(), []
    for end in range(512, len(content) + 1, 512):
        (tmp_path / "cut.tar").write_bytes(content[:end])
        try:
            whole.append(codegen.load(tmp_path / "cut.tar").example_error)
        except CodegenError:
            assert not whole
    assert 1 <= len(whole) <= 3 and max(whole) < 1e-6


def test_a_link_is_never_followed(tmp_path):
    link = tarfile.TarInfo("actor/meta")
    link.type, link.linkname = tarfile.SYMTYPE, "../elsewhere"
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(CodegenError, match="is a link"):
        codegen.load(tmp_path / "link.tar")


@pytest.mark.parametrize("gain", [30, 0.01])
def test_td3s_clamp_is_found_by_the_example_or_asked_for(tmp_path, gain):
    seeded = Seeded()
    actor = Sequential([MLP([seeded.dense(3, 8, "RELU"), seeded.dense(8, 2)]), TD3Sampling(2)])
    observations = seeded.values(1, 9, 3, scale=gain)
    path = as_rltools_sees_it(Policy(actor, Example(observations, actor.run(observations))), tmp_path)
    if gain < 1:
        with pytest.raises(CodegenError, match="`td3_clamp=True` or `td3_clamp=False`"):
            codegen.load(path)
    assert (
        np.abs(codegen.load(path, td3_clamp=gain < 1 or None).run(1000 * seeded.values(1, 9, 3))).max() == 1
    )


def test_px4_gets_float32_a_name_and_its_example(tmp_path):
    policy = Policy(cast(raptor_shaped().actor, np.float64), meta="{}" + " " * 300)
    codegen.save(policy, tmp_path / "policy.tar")
    files = entries(tmp_path / "policy.tar")
    assert files["actor/meta"].startswith(b"checkpoint_name: policy\n") and len(files["actor/meta"]) <= 256
    assert len(files["actor/layers/0/weights/parameters/data"]) == 16 * 22 * 4
    observations = np.frombuffer(files["example/input/data"], "<f4").reshape(500, 2, 22)
    actions = np.frombuffer(files["example/output/data"], "<f4").reshape(500, 2, 4)
    assert np.abs(policy.run(observations) - actions).max() < 1e-6
    assert codegen.load(tmp_path / "policy.tar").meta == policy.meta


def test_a_name_stays_one_attribute(tmp_path):
    codegen.save(replace(raptor_shaped(), name="a\ntype: mlp"), tmp_path / "policy.tar")
    assert codegen.load(tmp_path / "policy.tar").name == "a type: mlp"


def test_a_scale_and_a_precise_mean_are_folded_into_the_layers(tmp_path):
    seeded = Seeded()
    actor = Sequential(
        [Standardize([101325.123, 0], [0.05, 1]), seeded.dense(2, 8, "TANH"), seeded.dense(8, 2)]
    )
    policy = Policy(actor, action_scale=Rescale([3.0, -2.0], [1.0, 5.0]))
    observations = (seeded.values(1, 20, 2) * [20, 1] + [101325, 0]).astype(np.float32)
    bare = codegen.load(as_rltools_sees_it(policy, tmp_path))
    assert bare.actor.layers[0].mean.dtype == np.float32
    assert np.abs(bare.run(observations) - policy.run(observations)).max() < 1e-5


@pytest.mark.parametrize(
    ("activation", "extras", "message"),
    [
        ("IDENTITY", {"observation_clip": Clip(-ONES, ONES)}, "no observation clip"),
        ("IDENTITY", {"action_clip": Clip(0 * ONES, ONES)}, "only clamps actions"),
        (
            "IDENTITY",
            {"action_clip": Clip(-ONES, ONES), "action_scale": Rescale(2 * ONES, ONES)},
            "only clamps",
        ),
        ("TANH", {"action_scale": Rescale(2 * ONES, ONES)}, "cannot be folded"),
    ],
)
def test_what_cannot_be_folded_is_refused(tmp_path, activation, extras, message):
    with pytest.raises(CodegenError, match=message):
        codegen.save(Policy(Seeded().dense(2, 2, activation), **extras), tmp_path / "policy.tar")
    assert not list(tmp_path.iterdir())


def test_a_policy_that_training_rejected_does_not_reach_rltools_firmware(tmp_path):
    rejected = replace(raptor_shaped(), score=Score(100, 1.0, success=0.2))
    writers = (
        partial(codegen.save, rejected, tmp_path / "policy.tar"),
        partial(codegen.export, rejected, tmp_path, format="rltools"),
    )
    for write in writers:
        with pytest.raises(CodegenError, match=r"20\.0% of its episodes.*allow_unflown"):
            write()
    assert not list(tmp_path.iterdir())
    for write in writers:
        write(allow_unflown=True)
    assert {path.name for path in tmp_path.iterdir()} == {"policy.tar", "checkpoint.h"}
