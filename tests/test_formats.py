"""Run folders in each released format open whole.

`python -m tests.test_formats` adds the archive of a new format. A released one is never remade.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import jaxmarl
from jaxmarl import checkpoints, workdir

from .helpers import tiny

DATA = Path(__file__).with_name("data")
SMALL = {"total_steps": 80, "keep_checkpoints": 2, "replay__capacity": 100, "eval_episodes": 1}
STAGES = [{"steps": 60}, {"steps": 20, "algo": {"ensemble": 2, "warmup_steps": 0}}]
WORLDS = {
    "particles": {"num_seeds": 2, "stages": STAGES},
    "host": {
        "env": {"name": "gymnasium", "id": "CartPole-v1", "frame_stack": 2},
        "algo__name": "dqn",
        "replay__prioritised": True,
        "shards": 2,
    },
    "rail": {
        "env": {"name": "rail", "preset": "start_goal", "num_maps": 2},
        "algo__name": "dqn",
    },
}


def actions(folder):
    policy = jaxmarl.load_policy(folder)
    spec, rng = policy.spec, np.random.default_rng(0)
    seen = rng.normal(size=(30, spec.num_agents, *spec.obs_shape)).astype(np.float32)
    mask = np.broadcast_to(spec.action_mask, (30, *spec.action_mask.shape))
    return np.asarray(policy.act(jaxmarl.envs.Observation(seen, mask, mask[..., 0]))).tolist()


def test_the_current_format_has_its_archive():
    assert (DATA / f"format_{checkpoints.FORMAT_VERSION}.tar.gz").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize(
    "archive", sorted(DATA.glob("format_*.tar.gz")), ids=lambda path: path.name
)
def test_a_released_run_acts_as_it_did_and_resumes(archive, name, tmp_path, command):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    run = tmp_path / name
    assert actions(run) == json.loads((tmp_path / f"{name}.json").read_text())
    before = workdir.read_metrics(run)
    code, out, errors = command("train", f"--workdir={run}", "--config.total_steps=120")
    assert (code, "Resuming from step 80" in out, errors) == (0, True, "")
    after = workdir.read_metrics(run)
    assert (after[: len(before)], after[-1]["step"]) == (before, 120)


if __name__ == "__main__":
    target = DATA / f"format_{checkpoints.FORMAT_VERSION}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "x:gz") as files:
        for name, changes in WORLDS.items():
            run = jaxmarl.train(tiny(**SMALL | changes), Path(scratch, name)).workdir
            run.with_suffix(".json").write_text(json.dumps(actions(run)))
            for marker in run.rglob("commit_success.txt"):  # Orbax notes the path in them.
                marker.write_text("committed")
            for path in (run, run.with_suffix(".json")):
                files.add(path, path.name)
