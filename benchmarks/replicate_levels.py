"""Our figures beside those of Zhao, Yang, Shum and Dutta (Management Science).

    python benchmarks/replicate_levels.py tables     Tables 1a, 4 and 5, and the best schedule
    python benchmarks/replicate_levels.py variants   Tables 2 and 3, refitted on a simulated panel

With no argument it does both.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from gamedyn_jax import progression
from gamedyn_jax.progression import PAPER_PARAMETERS, PAPER_POINTS, Model, Spec

ATTRITION = [
    *(0.204, 0.178, 0.145, 0.163, 0.152, 0.174, 0.139, 0.168, 0.151, 0.169, 0.143),
    *(0.071, 0.103, 0.157, 0.220, 0.196, 0.216, 0.000, 0.172, 0.083, 0.045),
]
# Experiencers, Achievers and everyone.
TABLE_4 = {
    -0.4: (4.255, 9.118, 5.375),
    -0.2: (4.320, 9.648, 5.547),
    0.0: (4.364, 10.176, 5.703),
    0.2: (4.396, 10.395, 5.778),
    0.4: (4.417, 10.554, 5.831),
    1.0: (4.446, 10.761, 5.900),
    2.0: (4.455, 10.833, 5.925),
    3.0: (4.455, 10.823, 5.922),
    4.0: (4.454, 10.800, 5.916),
}
TABLE_5 = {
    "current": ((0.102, 4624.312), (141.472, 447.138, 207.653)),
    "small curvature": ((0.0816, 7480.619), (170.102, 495.030, 240.453)),
    "large curvature": ((0.1224, 2939.540), (117.139, 405.336, 179.537)),
}
CLASSES = ["Experiencers", "Achievers", "all"]
# Each variant's settings, and the paper's DIC on its own data.
VARIANTS = {
    "one class": ({"classes": 1}, 5503.666),
    "two classes": ({}, 5263.828),
    "three classes": ({"classes": 3}, 5267.846),
    "four classes": ({"classes": 4}, np.nan),
    "A1 myopic": ({"classes": 1, "discount": 0}, 5537.924),
    "A2 rational": ({"classes": 1, "expectation": "rational"}, 6047.047),
    "A3 rational-shifted": ({"classes": 1, "expectation": "rational-shifted"}, 5842.397),
    "B1 myopic": ({"discount": 0}, 5338.341),
    "B2 rational": ({"expectation": "rational"}, 5750.371),
    "B3 rational-shifted": ({"expectation": "rational-shifted"}, 5465.286),
    "C1 unbiased": ({"expectation": "unbiased"}, 5279.351),
    "C2 shifted": ({"expectation": "shifted"}, 5267.590),
    "C3 no completion": ({"completion": False}, 5290.595),
    "C4 no trends": ({"trends": "none"}, 5284.107),
    "C5 quadratic utility": ({"utility": "quadratic"}, 5318.758),
    "quadratic trends": ({"trends": "quadratic"}, np.nan),
    "bounded and rational": ({"expectation": ("bounded", "rational")}, np.nan),
    "discount 0.85": ({"discount": 0.85}, np.nan),
    "discount 0.95": ({"discount": 0.95}, np.nan),
}


def curve(curvature: float, slope: float) -> np.ndarray:
    """The warm-up's points, then the increments of the paper's cumulative curve."""
    cumulative = slope * (np.exp(0.042 + curvature * np.arange(21)) - 1)
    return np.concatenate([PAPER_POINTS[:3], np.diff(cumulative, prepend=0)])


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(3).to_string(index=False)}", flush=True)


def tables() -> None:
    spec = Spec.paper()
    model = Model.from_parameters(PAPER_PARAMETERS, spec)
    panel = progression.example_panel(20_000, spec=spec)
    survival = model.survival(panel)[["level", "predicted"]]
    survival["paper"] = np.cumprod(1 - np.array(ATTRITION))
    gap = (survival.predicted - survival.paper).abs().max()
    show(f"Table 1a, survival: largest difference {gap:.3f}", survival)

    def beside(effect: pd.DataFrame, quantity: str, paper: tuple) -> pd.DataFrame:
        ours = effect.scenario[effect.quantity == quantity].to_numpy()
        frame = pd.DataFrame({"class": CLASSES, "ours": ours, "paper": paper})
        return frame.assign(off_percent=100 * (frame.ours / frame.paper - 1))

    rows = [
        beside(model.what_if(panel, variance_change=change, count="paper"), "levels", paper)
        for change, paper in TABLE_4.items()
    ]
    table = pd.concat(rows, keys=TABLE_4, names=["variance_change"]).reset_index(level=0)
    show("Table 4, levels played", table)

    rows = [
        beside(model.what_if(panel, curve(*shape), count="paper"), "operations", paper)
        for shape, paper in TABLE_5.values()
    ]
    for row in rows:
        for source in ("ours", "paper"):
            row[f"{source}_change"] = 100 * (row[source] / rows[0][source] - 1)
    show(
        "Table 5, operations", pd.concat(rows, keys=TABLE_5, names=["design"]).reset_index(level=0)
    )

    current = replace(panel, points=curve(*TABLE_5["current"][0]))
    best = model.optimize_points(current, max_change=0.62, count="paper", progress=False)
    show("The best schedule within 62% of the current one", best.to_frame())
    show("Its effect, on fresh random numbers; the paper's best design gains 15.8%", best.effect)


def variants(method: str, skip: str | None) -> None:
    def estimates(model: Model) -> pd.DataFrame:
        table = model.summary().pivot_table("mean", "class", "parameter", sort=False)
        return table.reset_index()

    show("Table 2a, the truth", estimates(Model.from_parameters(PAPER_PARAMETERS, Spec.paper())))
    panel, models, seconds = progression.example_panel(spec=Spec.paper()), {}, {}
    for name, (settings, _) in VARIANTS.items():
        if skip and skip in name and name != "two classes":
            continue
        began = time.process_time()
        models[name] = progression.fit(panel, Spec.paper(**settings), method, progress=False)
        seconds[name] = time.process_time() - began
        show(f"{name}: {seconds[name]:.0f} CPU s", estimates(models[name]))
    table = progression.compare(models, panel)
    paper = pd.Series({name: dic for name, (_, dic) in VARIANTS.items()})
    table["dic_gap"] = table.dic - table.dic[table.model == "two classes"].item()
    table["paper_dic_gap"] = table.model.map(paper - paper["two classes"])
    table["cpu_seconds"] = table.model.map(seconds)
    columns = ["model", "parameters", "log_evidence", "loo", "difference_error", "dic_gap"]
    columns += ["paper_dic_gap", "converged", "cpu_seconds"]
    show("Tables 2 and 3; gaps are from the two-class model", table[columns].round(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["tables", "variants"])
    parser.add_argument("--method", choices=["map", "mcmc"], default="map")
    parser.add_argument("--skip", help='leave out variants with this word, such as "rational"')
    options = parser.parse_args()
    if options.part != "variants":
        tables()
    if options.part != "tables":
        variants(options.method, options.skip)
