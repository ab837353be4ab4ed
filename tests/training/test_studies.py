"""Several programs in one folder, from training to the table."""

import csv
import json
import shutil

import pytest

import jaxmarl
from jaxmarl.envs import InputError
from jaxmarl.errors import RunError
from jaxmarl.loop.evaluation import Evaluator
from jaxmarl.runs import workdir

from ..helpers import ROOT, TINY, assert_identical, fingerprint, saved_state, tiny, untimed_metrics

# These keys make separate programs, but need no further compiling.
SWEEP = {"total_steps": [400, 800], "lr": [1e30, 1e-3]}
NAMES = ["total_steps=400", "total_steps=800"]


def study(**sweep):
    return jaxmarl.load_config(TINY | {"num_seeds": 2, "sweep": SWEEP | sweep})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return jaxmarl.train(study(), tmp_path_factory.mktemp("finished") / "=study")


def test_each_line_tells_its_seed_and_swept_values(finished):
    assert [result.workdir.name for result in finished.results] == NAMES
    last = [line for line in finished.metrics if line["step"] == line["total_steps"]]
    assert [(x["total_steps"], x["lr"], x["seed"], x["run"]) for x in last] == [
        (steps, 1e-3, seed, 2 + seed) for steps in (400, 800) for seed in (0, 1)
    ]


def test_a_stopped_study_resumes_from_its_folder_alone(finished, tmp_path, command):
    stopped = jaxmarl.train(study(), tmp_path, callback=lambda line: line["step"] == 200)
    assert [(one.step, one.finished) for one in stopped.results] == [(200, False)]
    assert "0 of 2" in command("plot", tmp_path, "--metric=train/q", f"--out={tmp_path}.png")[1]
    assert command("train", f"--workdir={tmp_path}")[0] == 0
    for name in NAMES:
        assert_identical(saved_state(tmp_path / name), saved_state(finished.workdir / name))
        assert untimed_metrics(tmp_path / name) == untimed_metrics(finished.workdir / name)


def test_a_sweep_may_grow_but_not_shrink_or_change(finished, tmp_path):
    folder = shutil.copytree(finished.workdir, tmp_path / "copy")
    before = fingerprint(folder)
    with pytest.raises(InputError, match="has trained total_steps=800, which this sweep lacks"):
        jaxmarl.train(study(total_steps=[400, 404]), folder)
    with pytest.raises(InputError, match=r"another config: sweep\.lr"):
        jaxmarl.train(study(total_steps=[80, 400, 800], lr=[0.1]), folder)
    with pytest.raises(InputError, match="holds a study"):
        jaxmarl.train(tiny(), folder)
    assert fingerprint(folder) == before
    (folder / "jaxmarl-study.json").unlink()
    grown = jaxmarl.train(study(total_steps=[80, 400, 800]), folder)
    assert [result.step for result in grown.results] == [80, 400, 800]
    assert grown.results[2].metrics == finished.results[1].metrics


def test_the_study_goes_on_after_a_program_that_diverges(tmp_path):
    config = TINY | {"total_steps": 400, "sweep": {"lr": [1e30], "log_every": [100, 200]}}
    with pytest.raises(RunError, match="turned NaN: log_every=100; log_every=200"):
        jaxmarl.train(config, tmp_path)


def test_eval_has_a_row_for_each_run_which_is_that_run_by_itself(finished, tmp_path, command):
    flags = "--episodes=8", "--nobaselines"
    code, out, _ = command("eval", finished.workdir, *flags, f"--out={tmp_path / 't.csv'}")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (code, len(rows), out.count("0 of 2")) == (0, 8, 2)
    assert [(row["lr"], row["seed"], row["return"] == "") for row in rows[:4]] == [
        (lr, seed, lr == "1e+30") for lr in ("1e+30", "0.001") for seed in "01"
    ]
    lone = json.loads(command("eval", finished.workdir / NAMES[1], "--run=3", "--json", *flags)[1])
    assert float(rows[7]["return"]) == pytest.approx(lone["return"], abs=1e-4)
    assert (rows[7]["total_steps"], int(rows[7]["step"])) == ("800", lone["step"])

    report = json.loads(command("eval", finished.workdir, "--json", *flags)[1])
    short, long = ([float(row["return"]) for row in own] for own in (rows[2:4], rows[6:]))
    found = report["settings"][3]["figures"]["return"]
    assert found == {"iqm": pytest.approx(sum(long) / 2), "interval": None, "seeds": long}
    wins = sum((one > other) + (one == other) / 2 for one in short for other in long)
    assert [one["probability"] for one in report["comparisons"]] == [wins / 4]
    folders = [finished.workdir / name for name in NAMES]
    apart = json.loads(command("eval", *folders, "--compare", "--json", *flags)[1])
    assert apart["settings"][3]["figures"] == report["settings"][3]["figures"]


def test_runs_that_came_about_differently_are_not_seeds_of_one_setting(tmp_path, command):
    stages = [{"steps": 40, "env": {"max_cycles": 2}}, {"steps": 40}]
    jaxmarl.train(tiny(seed=1, total_steps=80), tmp_path / "flat")
    jaxmarl.train(tiny(stages=stages, total_steps=40), tmp_path / "staged")
    words = "--compare", "--episodes=8", "--nobaselines", "--json"
    folders = tmp_path / "flat", tmp_path / "staged"
    errors = command("eval", *folders, *words)[2]
    assert "is only in stage 0" in errors
    assert "worlds that differ in env.max_cycles" in errors

    jaxmarl.train(tiny(stages=stages, total_steps=80), folders[1])
    for folder in folders:
        command("export", folder, f"--out={folder}.zip")
    for paths in (folders, [f"{folder}.zip" for folder in folders]):
        _, out, errors = command("eval", *paths, *words)
        assert ([one["seeds"] for one in json.loads(out)["settings"]], errors) == ([1, 1], "")


@pytest.mark.slow
def test_each_setting_plays_the_world_that_its_row_names(tmp_path, command):
    world = shutil.copy(ROOT / "envs/particle/scenarios/switch.py", tmp_path / "mine.py")
    sweep = {"env.name": ["simple_spread", f"{world}:Switch"], "lr": [1e30, 1e-3]}
    folder = jaxmarl.train(TINY | {"total_steps": 80, "sweep": sweep}, tmp_path / "a").workdir
    flags = "--episodes=8", "--json", "--config.env.max_cycles=3"
    found = json.loads(command("eval", folder, *flags, f"--config.env.name={world}:Switch")[1])
    worlds = [f"{name}, env.max_cycles=3" for name in ("simple_spread", "mine.py:Switch")]
    assert [one["world"] for one in found["settings"]] == [worlds[0]] * 2 + [worlds[1]] * 2
    spread, _, lost, switch = (one["baselines"]["random"] for one in found["settings"])
    assert (lost, "landmarks_covered" in spread, "hills_captured" in switch) == (switch, True, True)
    assert "env.name is swept" in command("eval", folder, "--config.env.name=simple")[2]


def test_one_setting_shows_all_its_figures(tmp_path, command):
    jaxmarl.train(tiny(num_seeds=2, total_steps=40), tmp_path / "a")
    head, *rows = command("eval", tmp_path / "a", "--episodes=8")[1].splitlines()[3:]
    assert head.split() == ["a", "(2", "seeds)", "random"]
    assert {"return", "collisions"} < {row.split()[0] for row in rows}


def test_the_best_run_can_still_be_asked_for(finished, command):
    folder = finished.results[1].workdir
    for words in ([folder, "--run=best"], [f"{folder}:best"]):
        found = json.loads(command("eval", *words, "--episodes=8", "--nobaselines", "--json")[1])
        assert found["run"] == jaxmarl.load_policy(folder).origin.run


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export {} --out=p.zip", "holds several programs. Name one, such as"),
        ("eval {} --run=1", "holds several programs"),
        ("eval {} --compare", "needs several folders"),
        ("eval {} --out=t.xlsx", ".csv or .json or .md or .tex"),
        ("eval {} --episodes=8 --nobaselines --metric=retrun", "Did you mean return"),
        ("train --workdir={} --config.total_steps=900", "changes the sweep"),
        ("train --restore={} --workdir=new", "holds several programs"),
    ],
)
def test_bad_input_is_named(finished, command, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, errors = command(*words.format(finished.workdir).split())
    assert (code, message in errors, list(tmp_path.iterdir())) == (2, True, [])


def test_a_misspelt_metric_is_refused_before_anything_is_played(finished, command, monkeypatch):
    monkeypatch.setattr(Evaluator, "__call__", lambda *_: pytest.fail("An episode was played."))
    code, _, errors = command("eval", finished.workdir, "--metric=return_sum,retrun")
    assert (code, "Did you mean return" in errors) == (2, True)


def test_lines_of_an_earlier_release_get_their_seeds_on_a_resume(finished, tmp_path, command):
    folder = shutil.copytree(finished.results[0].workdir, tmp_path / "old")
    lines = workdir.read_metrics(folder)
    bare = [{k: x for k, x in line.items() if k not in ("seed", *SWEEP)} for line in lines]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in bare))
    assert command("train", f"--workdir={folder}", "--config.total_steps=404")[0] == 0
    found = [line | {"total_steps": 400} for line in workdir.read_metrics(folder)]
    assert found[:-2] == lines
