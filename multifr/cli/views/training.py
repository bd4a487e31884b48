"""What a job published."""

from multifr.cli.client import Json
from multifr.cli.terminal import figure, heading, percent, print_table, say


def show_version(job: Json, card: Json) -> None:
    heading(f"Version {card['version']} is {'serving' if card['active'] else 'published, but is not serving'}")
    if job["note"]:
        say(job["note"])
    data, metric = card["data"], card["metrics"].get
    users, items, positives = (figure(data.get(name), ",") for name in ("users", "items", "positives"))
    say(f"Trained on {positives} positive interactions of {users} users with {items} items. On held-out ones:")
    rows = [
        [name, figure(metric(f"{prefix}ndcg")), figure(metric(f"{prefix}gini")), percent(metric(f"{prefix}coverage"))]
        for name, prefix in [
            ("Fair lists, as served", "fair_"),
            ("Plain top-k", ""),
            ("The model before Multi-FR", "backbone_"),
            ("Most popular items", "popularity_"),
        ]
    ]
    print_table(["", "Accuracy (NDCG@20)", "Inequality (Gini)", "Catalogue shown"], rows)
