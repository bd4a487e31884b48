"""What a job published."""

from multifr.cli.client import Json
from multifr.cli.terminal import figure, heading, percent, print_table, say


def show_version(job: Json, card: Json) -> None:
    heading(f"Version {card['version']} is {'serving' if card['active'] else 'published, but is not serving'}")
    if job["note"]:
        say(job["note"])
    data, metric = card["data"], card["metrics"].get
    users, items, positives = (figure(data.get(name), ",") for name in ("users", "items", "positives"))
    future = card["judged_on"] == "future"
    say(
        f"Trained on {positives} positive interactions of {users} users with {items} items, "
        f"and judged on {'the latest tenth of the events' if future else 'some that were held out at random'}:"
    )
    rows = [
        [name, figure(metric(f"{at}ndcg")), figure(metric(f"{at}exposure_gini")), percent(metric(f"{at}coverage"))]
        for name, at in [("Fair lists, as served", "fair_"), ("Plain top-k", "")]
    ]
    rows += [[f"Simple rule: {rule['name']}", figure(rule["ndcg"]), "", ""] for rule in card["rules"]]
    print_table(["", "Accuracy (NDCG@20)", "Inequality of exposure (Gini)", "Catalogue shown"], rows)
    if signals := card["signals"]:
        adds = [[each["name"], figure(each["adds_ndcg"], "+.3f"), "yes" if each["used"] else "no"] for each in signals]
        print_table(["Signal", "Adds to NDCG@20", "Used"], adds)
        say(f"Users {'do' if card['repeats'] else 'do not'} choose things again, and by default lists follow that.")
