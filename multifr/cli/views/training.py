"""What a job published, and how methods compare."""

from typing import TYPE_CHECKING

from multifr.cli.client import Json
from multifr.cli.terminal import figure, heading, percent, print_table, say

if TYPE_CHECKING:
    from multifr.trainer.evaluation.report import Report


def show_version(job: Json, card: Json) -> None:
    heading(f"Version {card['version']} is {'serving' if card['active'] else 'published, but is not serving'}")
    if job["note"]:
        say(job["note"])
    if why := card.get("device_note"):
        say(f"Trained on the CPU: {why}")
    data, metric = card["data"], card["metrics"].get
    users, items, positives = (figure(data.get(name), ",") for name in ("users", "items", "positives"))
    future = card["judged_on"] == "future"
    say(
        f"Trained on {positives} positive interactions of {users} users with {items} items, "
        f"and judged on {'the newest events' if future else 'some that were held out at random'}:"
    )
    rows = [
        [name, figure(metric(f"{at}ndcg")), figure(metric(f"{at}exposure_gini")), percent(metric(f"{at}coverage"))]
        for name, at in [("Fair lists, as served", "fair_"), ("Plain top-k", "")]
    ]
    rows += [[f"Simple rule: {rule['name']}", figure(rule["ndcg"]), "", ""] for rule in card["rules"]]
    print_table(["", "Accuracy (NDCG@20)", "Inequality of exposure (Gini)", "Catalogue shown"], rows)
    if (gain := card["calibration"].get("under_shown_hits")) is not None:
        say(f"In fair lists, the items that plain lists seldom show get {gain:.1f} times the hits.")
    if signals := card["signals"]:
        print_table(["Signal", "NDCG@20 alone", "Adds to the others", "Used"], list(map(_signal, signals)))
        _show_ranker(card["ranker"], metric("candidate_recall"))
        say(f"Users {'do' if card['repeats'] else 'do not'} choose things again, and by default lists follow that.")
    if kinds := card["event_worth"]:
        say("What an event is worth, as the chance of being chosen next that it gives:")
        worth = [
            [_kind(each), percent(each["share"]), *(figure(each[of], ".2%") for of in ("same_item", "similar_items"))]
            for each in kinds
        ]
        print_table(["Event", "Share of events", "The same item", "Ten similar items"], worth)


def _signal(signal: Json) -> list[str]:
    figures = figure(signal["ndcg_alone"]), figure(signal["adds_ndcg"], "+.3f")
    return [signal["name"].replace("_", " "), *figures, "yes" if signal["used"] else "no"]


def _show_ranker(ranker: Json, recall: float | None) -> None:
    if ranker["name"] == "network":
        gain = figure(ranker["adds_ndcg"])
        say(f"A small neural network combines the signals, and adds {gain} to the NDCG of their weighted sum.")
    else:
        say("The signals are combined in a weighted sum.")
    if recall is not None and recall < 1:
        say(f"The items that they propose hold {percent(recall)} of what scoring every item would list.")


def _kind(worth: Json) -> str:
    values = " to ".join(f"{value:g}" for value in sorted(set(worth["values"] or [])))
    return f"{worth['type'] or 'no type'} {values}".strip()


def show_evaluation(report: "Report") -> None:
    say(report.subject)
    for table in (table for section in report.sections() for table in report.tables(*section)):
        heading(table.title)
        print_table(table.headings, table.rows)
