"""Each command in the table of docs/importing.md exports a file of its kind."""

import re
import shlex
import shutil

import h5py
import numpy as np
import pytest

from tests.support.command import in_this_process
from tests.support.policies import ONNX, ROOT, SB3, TFLITE, TORCH, Seeded, checkpoint

COMMANDS = re.findall(
    r"^\|.*\| `codegen (export .*)` \|$", (ROOT / "docs/importing.md").read_text(), re.MULTILINE
)
FILES = {
    "checkpoint.h5": checkpoint("gru.h5"),
    "policy.pt": TORCH / "rsl_rl_gru_exported.pt",
    "model.pth": TORCH / "skrl.pt",
    "agent.pt": TORCH / "state_dict_cleanrl.pt",
    "weights.pt": TORCH / "named.pt",
    "steps.npz": TORCH / "named.npz",
    "model.zip": SB3 / "ppo.zip",
    "normalizer.pkl": SB3 / "ppo.pkl",
    "policy.onnx": ONNX / "locomotion-script-11.onnx",
    "control_net.cpp": TFLITE / "tflite_float.cpp",
}


def test_every_file_here_has_its_row():
    assert all(any(name in command for command in COMMANDS) for name in FILES)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_exports(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name, source in FILES.items():
        shutil.copy(source, name)
    np.savez("normalizer.npz", mean=np.ones(6), var=np.ones(6), clip=10)
    with h5py.File("actor.h5", "w") as file:
        for index in range(3):
            file[f"actor/layers/{index}/weights/parameters"] = Seeded(index).values(4, 4)
            file[f"actor/layers/{index}/biases/parameters"] = Seeded(index).values(1, 4)
    in_this_process(*shlex.split(command))
    assert list(tmp_path.rglob("policy.h"))
