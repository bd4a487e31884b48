"""The audit: plain words first, then the figures behind them."""

from collections.abc import Callable
from datetime import datetime

from multifr.cli.client import Json
from multifr.cli.terminal import MISSING, figure, heading, percent, print_table, say

_GROUPS_SHOWN = 12
_COLUMNS = {"fair": "Fair", "top_k": "Plain top-k"}
_HEADLINES: dict[str, Callable[[Json], str]] = {
    "Lists served": lambda audit: figure(audit["lists"], ","),
    "Under-shown items' share of clicks": lambda audit: percent(audit["producer"]["under_shown"]["click_share"]),
    "Their share of revenue": lambda audit: percent(audit["producer"]["under_shown"]["revenue_share"]),
    "Inequality of exposure (Gini, 0 is equal)": lambda audit: figure(audit["producer"]["exposure_gini"]),
    "Accuracy (NDCG, from feedback)": lambda audit: figure(audit["consumer"]["overall"]["ndcg"]),
    "Visits that drew feedback": lambda audit: percent(audit["consumer"]["overall"]["feedback_rate"]),
    "Predicted relevance kept": lambda audit: percent(audit["consumer"]["overall"]["utility_kept"]),
    "Catalogue shown": lambda audit: percent(audit["producer"]["coverage"]),
    "Gini of slots, whatever their rank": lambda audit: figure(audit["producer"]["gini"]),
    "Slots held by the most popular fifth": lambda audit: percent(audit["producer"]["popularity_rate"]),
}


def show_audit(audit: Json, *, whole_pages: bool = False) -> None:
    _show_scope("Audit", audit)
    _show_findings(audit)
    if not audit["lists"]:
        return
    say()
    print_table(["", _COLUMNS[audit["policy"]]], [[name, read(audit)] for name, read in _HEADLINES.items()])
    _show_targets(audit["targets"])
    if audit["promotions"]:
        heading("Promotions")
        for promotion in audit["promotions"]:
            say(f"- {promotion['summary']}")
    most = None if whole_pages else _GROUPS_SHOWN
    for name, attribute in audit["producer"]["attributes"].items():
        heading(f"Items by {name}" + (" (5 is the most popular fifth)" if name == "popularity" else ""))
        _show_producer_groups(attribute["groups"][:most])
        _say_if_more(name, attribute, most)
    for name, attribute in audit["consumer"]["attributes"].items():
        heading(f"Users by {name}")
        say(attribute["summary"])
        _show_consumer_groups(attribute["groups"][:most])
        _say_if_more(name, attribute, most)


def show_group_report(report: Json) -> None:
    _show_scope(f"Report on one group of {report['attribute']}", report)
    say(report["summary"])
    if report["figures"]:
        _show_producer_groups([report["figures"]])
    _show_targets(report["targets"])
    if report["items"]:
        heading("Its items, the most exposed first")
        rows = [
            [
                row["item_id"],
                row["title"] or "",
                percent(row["exposure_share"]),
                figure(row["impressions"], ",.0f"),
                figure(row["clicks"], ",.0f"),
                figure(row["revenue"], ",.2f"),
            ]
            for row in report["items"]
        ]
        print_table(["Item", "Title", "Of exposure", "Times listed", "Clicks", "Revenue"], rows, left=(0, 1))
    if report["next_offset"] is not None:
        say(f"{report['total_items']:,} items in all. Go on with --offset {report['next_offset']}.", "dim")
    if report["privacy"]:
        say(report["privacy"]["summary"], "dim")


def show_beside_plain(fair: Json, plain: Json) -> None:
    heading("The audit of the lists served")
    rows = [[name, read(fair), read(plain)] for name, read in _HEADLINES.items()]
    for target in [each for each in fair["targets"] if not each["placement"]][:_GROUPS_SHOWN]:
        shares = (percent(_exposure_share(audit, target)) for audit in (fair, plain))
        rows.append([f"Exposure of {target['attribute']} {target['group']} ({_limits(target)})", *shares])
    for name in fair["consumer"]["attributes"]:
        gaps = (figure(audit["consumer"]["attributes"].get(name, {}).get("gap")) for audit in (fair, plain))
        rows.append([f"NDCG gap by {name}", *gaps])
    print_table(["", *_COLUMNS.values()], rows)
    heading("Its findings on the fair lists")
    _show_findings(fair)


def _show_scope(title: str, scope: Json) -> None:
    heading(f"{title}: policy {scope['policy']}, {period(scope)} UTC")
    users = "" if scope["users"] is None else f" Users: {scope['users']:,}."
    say(f"Lists: {scope['lists']:,}.{users}", "dim")


def period(reply: Json) -> str:
    return " to ".join(f"{datetime.fromisoformat(reply[bound]):%Y-%m-%d %H:%M}" for bound in ("from", "to"))


def _show_findings(audit: Json) -> None:
    for finding in audit["findings"] or filter(None, [audit["reason"]]):
        say(f"- {finding}")


def _exposure_share(audit: Json, target: Json) -> float | None:
    groups = audit["producer"]["attributes"].get(target["attribute"], {}).get("groups", [])
    return next((group["exposure_share"] for group in groups if group["group"] == target["group"]), None)


def _limits(target: Json) -> str:
    bounds = ("at least", target["min_share"]), ("at most", target["max_share"])
    limits = ", ".join(f"{words} {percent(share)}" for words, share in bounds if share is not None)
    return limits + "".join(f" in {scope} {target[scope]}" for scope in ("arm", "placement") if target[scope])


def _show_targets(targets: list[Json]) -> None:
    if targets:
        heading("Targets")
        rows = [
            [
                row["attribute"],
                row["group"],
                _limits(row),
                period(row),
                percent(row["share"]),
                row["status"].replace("_", " "),
            ]
            for row in targets
        ]
        print_table(
            ["Attribute", "Group", "Target", "In force (UTC)", "Exposure", "Status"], rows, left=(0, 1, 2, 3, 5)
        )
        say("A target counts only the lists that were served while it was set, and that had a choice.", "dim")


def _show_producer_groups(groups: list[Json]) -> None:
    shares = "target_share", "merit_share", "exposure_share", "coverage", "click_through_rate"
    rows = [[row["group"], figure(row["items"], ","), *(percent(row[name]) for name in shares)] for row in groups]
    print_table(["Group", "Items", "Of catalogue", "Of merit", "Of exposure", "Shown", "Click-through"], rows)


def _show_consumer_groups(groups: list[Json]) -> None:
    rows = [
        [
            row["group"] + (" (under-served)" if row["under_served"] else ""),
            figure(row["users"], ","),
            figure(row["ndcg"]),
            " to ".join(map(figure, row["ndcg_interval"])) if row["ndcg_interval"] else MISSING,
            percent(row["feedback_rate"]),
            percent(row["utility_kept"]),
        ]
        for row in groups
    ]
    print_table(["Group", "Users", "NDCG", "95% interval", "With feedback", "Relevance kept"], rows)


def _say_if_more(name: str, attribute: Json, most: int | None) -> None:
    if most is not None and attribute["total_groups"] > most:
        say(f"{most} of {attribute['total_groups']:,} groups. --attribute shows more of {name}.", "dim")
    elif attribute["next_offset"] is not None:
        say(f"{attribute['total_groups']:,} groups in all. Go on with --offset {attribute['next_offset']}.", "dim")
