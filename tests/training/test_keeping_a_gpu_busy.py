"""What would make a GPU wait, as far as a CPU can show it. `tests/gpu` has the same on a GPU."""

import logging
import os
import subprocess

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from road_aar.errors import UserError
from road_aar.runtime import gpu_check
from road_aar.training.data_wait import DataWait
from road_aar.training.learner import Learner
from tests.support import SMALL_X3D

TO_THE_HOST = {
    *(Tensor.cpu, Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.nonzero, Tensor.masked_select, Tensor.unique),
    *(Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.__index__, torch.nonzero),
}


class Transfers(TorchFunctionMode):
    """Lists the calls that read a tensor's values, with the number of steps taken before each."""

    def __init__(self):
        super().__init__()
        self.steps, self.calls = 0, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in TO_THE_HOST:
            self.calls.append((self.steps, function.__name__))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("config", ["x3d_m", "x3d_best"])
def test_no_value_goes_to_the_host_between_log_lines(cli, scenes, kinetics_file, tmp_path, monkeypatch, config):
    learn, transfers = Learner.learn, Transfers()

    def counted(learner, batch):
        learn(learner, batch)
        transfers.steps += 1

    monkeypatch.setattr(Learner, "learn", counted)
    settings = [f"model.weights={kinetics_file}", "input.frames=4", "input.upsample=1", "loss.auxiliary=1"]
    settings += [f"augment.{key}=1" for key in ("flip", "cutout", "shapes")]
    with transfers:
        cli("train", config, "--data", scenes, "--out", tmp_path / "run", *SMALL_X3D, *settings)
    assert transfers.steps == 3
    assert (3, "cpu") in transfers.calls  # the epoch's losses
    assert [call for call in transfers.calls if 0 < call[0] < 3] == []


@pytest.mark.parametrize(("waits", "message"), [(1, "10% of the time."), (6, "60% of the time. This process has 2 of")])
def test_the_share_of_time_that_waits_for_data_is_reported(monkeypatch, caplog, waits, message):
    clock = [0]

    def batches():
        for number in range(5):
            clock[0] += waits if number else 1000  # the first waits for the loader to start
            yield number

    monkeypatch.setattr("road_aar.training.data_wait.time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("road_aar.runtime.resources.cores", lambda: 2)
    monkeypatch.setattr(logging.getLogger("road_aar"), "propagate", True)
    waiting = DataWait(torch.device("cuda"))
    for _ in waiting.timed(batches()):
        clock[0] += 10 - waits
    with caplog.at_level(logging.INFO, "road_aar"):
        waiting.report()
    assert message in caplog.text


def test_a_gpu_that_torch_cannot_use_is_an_error_unless_it_is_hidden(monkeypatch):
    answer = subprocess.CompletedProcess([], 0, "Tesla T4, 535.104\n")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpu_check.shutil, "which", lambda name: name)
    monkeypatch.setattr(gpu_check.subprocess, "run", lambda *_, **__: answer)
    monkeypatch.setattr(os, "environ", {})
    check = gpu_check.require_usable_gpu.__wrapped__
    with pytest.raises(UserError, match=r"Tesla T4, driver 535\.104.*update the driver.*CUDA_VISIBLE_DEVICES"):
        check()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    check()
    os.environ.clear()
    answer.returncode = 6  # no device was found
    check()
