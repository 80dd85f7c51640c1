import base64
import html
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gamedyn_jax import InputError, engagement, progression, report
from gamedyn_jax.progression.inference.estimate import Record
from gamedyn_jax.report import forecast_page, levels_page, page
from tests.engagement import handmade
from tests.engagement.handmade import CUT

SCRIPT = "<script>document.title='run'</script>"
MONEY = r"$\x{ 円 <b> $"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


def words(path):
    return html.unescape(re.sub(r"\s+", " ", re.sub(r"<[^>]*>", " ", path.read_text("utf-8"))))


def drawn(path):
    """The text of each picture, which must be well-formed SVG."""
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', path.read_text("utf-8"))
    return [" ".join(ElementTree.fromstring(base64.b64decode(x)).itertext()) for x in images]


def written(path, whole, cutoff, horizon, spec):
    past = whole.before(cutoff)
    model = handmade.model_of(past, spec, noise=0.05)
    newcomers = bool(model.fitted.engine.schema.levels)
    forecast = model.forecast(past, horizon, paths=20, newcomers=newcomers)
    report.write_forecast_report(path, past, model, forecast, whole)
    return past, model, forecast


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """A log with every kind of mark, and with names that a browser or Matplotlib would act on."""
    frame = handmade.sessions().rename(columns={"spend": MONEY})
    frame = frame.assign(player=SCRIPT + frame["player"], mode=frame["mode"] + SCRIPT)
    whole = handmade.read(frame, amounts=[MONEY])
    path = tmp_path_factory.mktemp("report") / "forecast.html"
    return path, whole, *written(path, whole, CUT, "7D", handmade.SPECS["default"])


@pytest.fixture(scope="module")
def levels(tmp_path_factory):
    effects = np.where(np.arange(4, 25) == 6, -0.9, 0)
    parameters = progression.PAPER_PARAMETERS._replace(level_effects=effects)
    panel = progression.example_panel(parameters=parameters)
    model = progression.Model.from_parameters(parameters, progression.Spec())
    path = tmp_path_factory.mktemp("report") / "levels.html"
    report.write_levels_report(path, panel, model)
    return path, panel, model


def test_the_forecast_page_holds_the_forecast_and_what_happened(rich):
    path, whole, past, model, forecast = rich
    text, frame = words(path), whole.to_frame()
    start, week = pd.Timestamp(CUT, tz="UTC"), pd.Timedelta(days=7)
    before = frame["time"].between(start - week, start, "left").sum()
    mean, low, high = map(page.rough, forecast.totals.iloc[0, 1:])
    assert f"activities {mean} {low} to {high} {before} " in text
    expected = forecast.daily["active_players"].to_numpy()
    active = frame.groupby(frame["time"].dt.floor("D"))["player"].nunique()[start:].to_numpy()[:7]
    answer = text.split("Can I trust it?")[0]
    assert f"7 days from 29 Mar 2024, expect about {expected.mean():.0f} active players" in answer
    assert f"players by {page.share(abs(expected - active).sum() / active.sum())} on" in answer
    first = model.cohorts(past, paths=20).iloc[0]
    assert f"4 Mar 2024 {first['players']} {page.share(first['retention'])} " in text
    for phrase in ("fair test", "BG/NBD", "cohort curve", "big payer", "rough", "had converged"):
        assert phrase in text
    for name, count in past.summary().items():
        assert (f" {name} {count:,} " in text.split("that was read")[1]) == (count > 0)


def test_the_page_holds_the_players_at_risk_as_a_file(rich):
    path, _, past, model, _ = rich
    [data] = re.findall(r'href="data:text/csv[^,]*,([^"]+)"', path.read_text("utf-8"))
    listed = pd.read_csv(io.BytesIO(base64.b64decode(data)))
    scores = model.score(past, "7D").query("p_return < 0.9")
    scores = scores[scores[f"{MONEY}_past"] > 0].sort_values(f"{MONEY}_at_risk", ascending=False)
    assert len(listed) and list(listed["player"]) == list(scores["player"])


def test_the_forecast_page_says_what_events_did(rich):
    path, _, past, model, _ = rich
    own = model.calendar_effects(past).iloc[0]
    assert f"event {own.events} activities {own.change:+.3g} {own.low:+.3g} to " in words(path)
    assert words(path).count("without randomisation") == 1 and "Cancelling them" in words(path)


def test_users_text_stays_text_and_nothing_is_fetched(rich):
    path = rich[0]
    source = path.read_text("utf-8")
    assert "<script" not in source and "<b>" not in source
    assert SCRIPT in words(path) and MONEY in words(path)
    assert sum(MONEY in picture for picture in drawn(path)) >= 3
    assert {link[0] for link in re.findall(r'(?:src|href)="(data:|#|.)', source)} == {"d", "#"}


def test_the_page_says_what_was_not_checked(rich, tmp_path, monkeypatch):
    _, whole, past, model, forecast = rich
    monkeypatch.setattr(page.Picture, "address", lambda self: "")
    monkeypatch.setattr(forecast_page, "events_sections", lambda *_: [])
    path = tmp_path / "new" / "report.html"
    cut_short, early = replace(forecast, capped_paths=3), whole.before("2024-04-01")
    report.write_forecast_report(path, past, model, cut_short, early, currency="EUR")
    for phrase in ("has not been checked", "3 simulated futures", f"EUR of {MONEY}"):
        assert phrase in words(path)
    later = replace(model.fitted, trained_until=model.fitted.trained_until + 48)
    report.write_forecast_report(path, past, replace(model, fitted=later), forecast, whole)
    assert "trained on part of the forecast period" in words(path)


def test_the_page_warns_where_a_simple_method_did_far_better(rich, tmp_path, monkeypatch):
    _, whole, past, model, forecast = rich
    monkeypatch.setattr(page.Picture, "address", lambda self: "")
    monkeypatch.setattr(forecast_page, "events_sections", lambda *_: [])
    actual = engagement.daily_actuals(whole, CUT, "7D", newcomers=True)["active_players"]
    for factor in (1, 3):
        other = replace(forecast, daily=forecast.daily.assign(active_players=factor * actual))
        report.write_forecast_report(path := tmp_path / "report.html", past, model, other, whole)
        assert ("nearer to the daily active players" in words(path)) == (factor > 1)


def test_a_failed_report_leaves_the_old_one(rich, tmp_path, monkeypatch):
    _, _, past, model, forecast = rich
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(InputError, match="other players"):
        report.write_forecast_report(path, past.select([0, 1]), model, forecast)
    monkeypatch.setattr(page.Picture, "address", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report.write_forecast_report(path, past, model, forecast)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("times", "cutoff", "horizon", "period"),
    [
        (lambda days: days + 0.5, 20, 0.5, "0.5 units of time from time 20"),
        (
            lambda days: handmade.at(24 * (days // 1)).date,
            "2024-03-24",
            "7D",
            "7 days from 24 Mar 2024",
        ),
    ],
    ids=["undated", "dates only"],
)
def test_tiny_logs_of_bare_times(tmp_path, times, cutoff, horizon, period):
    days = np.append(np.random.default_rng(0).uniform(0, 30, 12), 0)
    frame = pd.DataFrame({"player": [1] * 8 + [2] * 4 + [3], "time": times(days)})
    log, spec = engagement.read_log(frame), engagement.Spec.memoryless()
    written(tmp_path / "report.html", log, cutoff, horizon, spec)
    text = words(tmp_path / "report.html")
    assert period in text and "with start times only" in text and "Add a calendar" in text
    assert not re.search(r"\b(nan|inf|None)\b", text)
    assert len(drawn(tmp_path / "report.html")) >= 3


def test_the_levels_page_finds_a_planted_choke_point(levels):
    path, panel, _ = levels
    text, completed = words(path), panel.completed
    reached, quit = (completed >= 5).sum(), (completed == 5).sum()
    assert (
        f"matter Level 6: loses more than its neighbours Players lost. {quit} of the {reached} who "
        f"reached it ({quit / reached:.0%})"
    ) in text
    assert (
        f"Half of those who quit were gone by level {np.median(completed[panel.quit]) + 1:.0f}"
        in text
    )
    assert float(re.search(r"Operations\. \d+ to \d+, or \+(\d+)", text)[1]) > 3
    for phrase in ("in-sample", "not the results of experiments", "given, not fitted"):
        assert phrase in text
    assert "converged" not in text + " ".join(drawn(path))


def test_a_fit_that_has_not_converged_says_so_and_suggests_no_points(levels, tmp_path, monkeypatch):
    _, panel, model = levels
    monkeypatch.setitem(levels_page._SAMPLE, "players", 560)
    stopped = replace(model, record=Record("map", problem="The search ran out of steps."))
    report.write_levels_report(path := tmp_path / "levels.html", panel, stopped)
    assert "do not rely on its figures. The search ran out of steps." in words(path)
    assert "560 random players past the warm-up" in words(path)
    assert "Move points" not in words(path)
    assert sum("has not converged" in picture for picture in drawn(path)) == 2


def test_a_model_that_misses_the_survival_says_so_before_it_advises(tmp_path):
    panel = progression.read_panel(progression.simulate_attempts(), completed="won", levels=30)
    wrong = progression.EXAMPLE_GAME._replace(level_effects=None)
    model = progression.Model.from_parameters(wrong, progression.Spec())
    report.write_levels_report(path := tmp_path / "levels.html", panel, model)
    assert 0 < words(path).find("misses the observed survival") < words(path).find("Level 12")


def test_samples_respect_both_limits():
    assert len(page.sample(np.full(10_000, 2), players=2000, rows=40_000)) == 2000
    assert len(page.sample(np.full(10_000, 100), players=2000, rows=40_000)) == 400
    assert list(page.sample(np.array([200_000, 1]), players=2000, rows=40_000)) == [0, 1]


HARNESS = """<!doctype html><body onload="
  const page = frames[0].document, images = [...page.images];
  document.body.textContent = ['RESULT', page.title, images.filter(x => x.naturalWidth).length,
    page.documentElement.scrollWidth <= page.documentElement.clientWidth,
    images.every(x => x.width > 300),
    page.querySelector('.headline').getBoundingClientRect().bottom < 500].join('|');
"><iframe width="400" srcdoc="{}"></iframe>"""


@pytest.mark.skipif(BROWSER is None, reason="no chromium on PATH")
@pytest.mark.parametrize("name", ["rich", "levels"])
def test_a_browser_shows_every_picture_at_a_phones_width(name, request, tmp_path):
    path = request.getfixturevalue(name)[0]
    harness = tmp_path / "harness.html"
    harness.write_text(HARNESS.format(html.escape(path.read_text("utf-8"))), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        BROWSER,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    shown = subprocess.run(
        [*command, harness.as_uri()], capture_output=True, text=True, timeout=300
    )
    title = "Player forecast" if name == "rich" else "Where and why players quit"
    assert f"RESULT|{title}|{len(drawn(path))}|true|true|true" in shown.stdout
