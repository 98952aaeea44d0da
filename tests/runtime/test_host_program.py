"""The Python API runs inside a user's program, and on a share of a machine."""

import os
import platform
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch

from road_aar.errors import UserError
from road_aar.runtime import devices, distributed, resources
from road_aar.runtime.prefetching import load_ahead, worker_count
from tests.support import SMALL, weights_digest


def run_python(program, *words, **environment):
    command = [sys.executable, "-c", program, *map(str, words)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_a_program_that_is_interrupted_while_it_waits_for_frames_ends():
    program = """
import os, signal, time, torch
from road_aar.runtime import prefetching
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
def read(key):
    time.sleep(0.2)
    if key == 1:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)
list(prefetching.load_ahead(read, range(100), torch.device("cpu"), 1))
"""
    assert "KeyboardInterrupt" in run_python(program).stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
def test_a_model_leaves_the_allocator_and_accelerate_as_it_found_them(trained):
    program = """
import ctypes, sys, accelerate, numpy, road_aar
class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "arena a b mapped c d e f g h".split()]
mallinfo = ctypes.CDLL(None).mallinfo
mallinfo.restype = Usage
def is_mapped():
    before, block = mallinfo().mapped, numpy.empty(2**29, numpy.uint8)
    return mallinfo().mapped > before
model = road_aar.load(sys.argv[1])
model.score(numpy.zeros((8, 32, 96, 3), numpy.uint8))
print(is_mapped(), accelerate.Accelerator(mixed_precision="bf16").mixed_precision)
del model
print(is_mapped())
"""
    result = run_python(program, trained, CUDA_VISIBLE_DEVICES="")
    assert result.stdout.split() == ["False", "bf16", "True"], result.stderr


def test_a_job_that_mpi_started_beside_others_trains_alone(scenes, tmp_path):
    words = ["train", "tiny", "--data", scenes, "--out", tmp_path, *SMALL]
    result = run_python("from road_aar.cli.main import main; main()", *words, PMI_SIZE="2", ACCELERATE_USE_FSDP="true")
    assert "epoch 2/2" in result.stderr


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(UserError, match="4 processes cannot share 2 GPUs"):
        distributed.process_group.__wrapped__()


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "6000"}),
        ("0::/", {"memory.max": "6000"}),
        ("4:memory:/docker/abc\n3:cpuset:/", {"memory/memory.limit_in_bytes": "6000"}),
    ],
)
def test_memory_is_the_jobs_and_not_the_machines(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert devices.memory_bytes(torch.device("cpu")) == 3000


def test_threads_are_no_more_than_the_jobs_cores(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(4)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    devices.set_up(torch.nn.Identity())
    assert torch.get_num_threads() == 1


def test_a_script_without_a_main_guard_and_with_its_own_accelerator_trains_with_workers(trained, scenes, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import accelerate, road_aar, road_aar.runtime.resources
accelerator = accelerate.Accelerator(mixed_precision="bf16")
road_aar.runtime.resources.cores = lambda: 32
print("started")
road_aar.train("tiny", {str(scenes)!r}, {str(tmp_path / "run")!r}, {SMALL!r})
""")
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert result.stdout == "started\n", result.stderr
    assert weights_digest(tmp_path / "run") == weights_digest(trained)


def test_workers_read_at_the_same_time_and_keep_the_order(monkeypatch):
    monkeypatch.setattr("road_aar.runtime.resources.cores", lambda: 32)
    four_at_once = threading.Barrier(4, timeout=10)

    def read(key):
        four_at_once.wait()
        return -key

    assert list(load_ahead(read, range(12), torch.device("cpu"), 1)) == [-key for key in range(12)]


def test_workers_are_as_many_as_the_cores_and_the_memory_allow(monkeypatch):
    monkeypatch.setattr("road_aar.runtime.resources.cores", lambda: 8)
    monkeypatch.setattr("road_aar.runtime.resources.memory_bytes", lambda: 4800)
    assert [worker_count(torch.device(name), 1) for name in ("cpu", "cuda")] == [1, 7]
    assert [worker_count(torch.device("cuda"), size) for size in (100, 10_000)] == [2, 1]


def test_importing_x3d_leaves_torch_as_it_was():
    program = """
import torch
before = dict(vars(torch.jit))
import road_aar.models.backbones.x3d
print(dict(vars(torch.jit)) == before)
"""
    result = run_python(program)
    assert result.stdout.split() == ["True"], result.stderr
