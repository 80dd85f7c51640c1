"""`gamedyn levels`: fit the progression model, and show where and why players quit."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import gamedyn_jax
from gamedyn_jax.cli.options import (
    Checkpoint,
    Decimal,
    Encoding,
    File,
    Out,
    Paper,
    Player,
    Progress,
    Seed,
    columns,
    given,
    option,
)
from gamedyn_jax.cli.results import prepare, save, show

if TYPE_CHECKING:
    from gamedyn_jax.progression.data.panel import Panel

TABLES = ("summary", "survival", "classes", "decisions", "level_review")


def levels(
    file: File,
    player: Player = "player",
    level: Annotated[str, option("Level numbers.", "COLUMN")] = "level",
    operations: Annotated[str, option("Effort; '' counts attempts.", "COLUMN")] = "operations",
    points: Annotated[str | None, option("A column, or each level's points: 10,25,60.")] = None,
    levels: Annotated[int | None, option("The game's length.")] = None,
    active: Annotated[str | None, option("True for players still playing.", "COLUMN")] = None,
    completed: Annotated[str | None, option("True for attempts that passed.", "COLUMN")] = None,
    attempts: Annotated[bool | None, option("Whether identical rows are attempts.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    classes: Annotated[int | None, option("Latent classes of players.")] = None,
    expectation: Annotated[str | None, option("Such as bounded, unbiased or rational.")] = None,
    discount: Annotated[float | None, option("Weight of the next level; 0 is myopic.")] = None,
    warmup: Annotated[int | None, option("First levels, which only form beliefs.")] = None,
    belief_weight: Annotated[float | None, option("Weight of the initial belief.")] = None,
    level_effects: Annotated[bool | None, option("An offset for each level.")] = None,
    by_attempt: Annotated[
        bool | None, option("Model attempts; the default with --completed.")
    ] = None,
    paper: Paper = False,
    method: Annotated[Literal["mcmc", "map"], option("The posterior, or its mode.")] = "mcmc",
    seed: Seed = 0,
    checkpoint: Checkpoint = None,
    progress: Progress = True,
    out: Out = None,
) -> None:
    """Fit the progression model to a table of levels, and show where and why players quit."""
    prepare(out, TABLES, checkpoint, [file])
    from gamedyn_jax import progression

    settings = given(
        classes=classes,
        expectation=tuple(columns([expectation]))
        if expectation and "," in expectation
        else expectation,
        discount=discount,
        warmup=warmup,
        belief_weight=belief_weight,
        level_effects=level_effects,
        attempts=by_attempt,
    )
    spec = (progression.Spec.paper if paper else progression.Spec)(**settings)
    panel = progression.read_panel(
        file,
        player=player,
        level=level,
        operations=operations or None,
        points=points.split(",") if points and "," in points else points,
        levels=levels,
        active=active,
        completed=completed,
        attempts=attempts,
        decimal=decimal,
        encoding=encoding,
    )
    run_levels(
        panel, out, spec=spec, method=method, seed=seed, checkpoint=checkpoint, progress=progress
    )


def run_levels(panel: Panel, out: Path | None, **fitting: Any) -> None:
    from gamedyn_jax import progression
    from gamedyn_jax.core.display import as_text

    print(as_text("Panel", {name: int(n) for name, n in panel.summary().items() if n}), flush=True)
    model = progression.fit(panel, **fitting)
    tables = {name: getattr(model, name)(panel) for name in TABLES if name != "summary"}
    tables["summary"] = model.summary()
    review = tables["level_review"]
    players = tables["classes"].assign(completed=panel.completed, finished=panel.finished)
    players = players[panel.completed >= model.spec.warmup]
    classes = players.groupby("class", as_index=False).agg(
        players=("player", "size"), mean_levels=("completed", "mean"), finished=("finished", "mean")
    )
    show("Player classes, with each player in their likeliest", classes)
    parameters = tables["summary"].dropna(axis="columns", how="all")
    show("Parameters, 90% intervals", parameters[~parameters["parameter"].str.contains(r"\[\d")])
    show("Share of players who complete each level", tables["survival"][:: panel.levels // 31 + 1])
    best = review.head().dropna(axis="columns", how="all").filter(regex="^(?!quit_rate|quit$)")
    show("The levels that easing would gain the most from, in levels per player", best)
    if model.record.players_in_warmup:
        print(f"\n{model.record.players_in_warmup:,} players did not complete the warm-up.")
    if not model.converged:
        print(f"\n{model.record.problem}")
    save(
        out,
        model,
        tables,
        lambda path: gamedyn_jax.report.write_levels_report(path, panel, model, review=review),
    )
