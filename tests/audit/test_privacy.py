"""An exact reply shows no figure of fewer than 10 users."""

from tests.audit.desk import groups


def test_small_groups_have_no_figures_and_small_cells_are_pooled(embedded_desk):
    genders = ["X"] * 3 + ["F"] * 37 + ["M"] * 60
    desk = embedded_desk.stock(100, 5, lambda user: {"gender": genders[user], "age": "old" if user % 5 else "young"})
    served = [desk.serve(user, [0, 1, 2]) for user in range(100)]
    desk.send([(user, 0, {"request_id": each}) for user, each in enumerate(served) if user >= 40])
    audit = desk.audit()
    assert audit["consumer"]["overall"]["ndcg"] == 0.6
    found = {name: (row["users"], row["ndcg"]) for name, row in groups(audit, "consumer", "gender").items()}
    assert found == {"F": (37, 0), "M": (60, 1), "(pooled)": (3, None)}
    cells = {row["group"]: row["users"] for row in audit["consumer"]["intersections"]["age × gender"]["groups"]}
    assert cells == {"old × F": 30, "old × M": 48, "young × M": 12, "(pooled)": 10}
