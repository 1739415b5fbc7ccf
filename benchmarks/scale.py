"""Large sparse tests through `ml2p fit`, from long Parquet shards. One thread."""

from common import heading, judged, row, simulated, watched

import ml2p


def fitted(label, folder, *design, seed):
    data = simulated(folder / "sim", *design, seed=seed)
    run = watched("ml2p", "fit", data.files[0], "--q-matrix", data.files[1], "--out", folder / "m")
    row(label, f"{run.seconds:.0f}", f"{run.megabytes:,}", judged(ml2p.load(folder / "m"), data))
    return run.seconds


def item_banks(options, folder):
    heading("1,000,000 persons, 40 answers each, 20 skills", "Seconds", "Peak MB", "Result")
    few, many = (fitted(f"{n:,} items", folder, 1_000_000, n, 20, 40, seed=34) for n in (500, 5000))
    row("Ratio", f"{many / few:.2f}x", "", "")


def many_skills(options, folder):
    heading("50,000 persons, 100 answers each", "Seconds", "Peak MB", "Result")
    fitted("1,000 items, 100 skills", folder, 50_000, 1000, 100, 100, seed=35)
