"""What the audit answers. A figure that cannot be computed, or that rests on too few users, is null."""

import json
from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Interval = tuple[float, float]
Status = Literal["met", "missed", "unreachable", "insufficient_data"]

Measure = Literal["served", "seen", "mixed"]


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, serialize_by_alias=True)

    def plain(self) -> dict[str, Any]:
        """As JSON's own types. The last digits of a sum depend on the order of its terms, so they are cut."""
        return dict(json.loads(self.model_dump_json(), parse_float=lambda text: round(float(text), 12)))


class Privacy(Reply):
    """Below `admin`, figures move in steps of many lists and users, and those by users' attributes hold noise."""

    start: datetime | None = Field(default=None, serialization_alias="from")
    """The period that the steps cover, or null if there are none."""
    end: datetime | None = Field(default=None, serialization_alias="to")
    complete_from: datetime | None = None
    """The part of that period in which no list is lacking."""
    complete_to: datetime | None = None
    incomplete: str | None = Field(default=None, examples=[None])
    """What the rest lacks, in plain words. Null if the whole period is complete."""
    noisy_from: datetime | None = None
    """The fixed period that figures by users' attributes cover, where the reply has any."""
    noisy_to: datetime | None = None
    noise: float | None = Field(default=None, examples=[4.2])
    """The standard deviation of the noise in a group's count of users, and in each sum over them."""
    summary: str = Field(examples=["Exposure, clicks and revenue are exact for the lists counted. They move in steps…"])


class Scope(Reply):
    """Which lists a reply is about."""

    start: datetime = Field(serialization_alias="from")
    """The window's true start, after snapping."""
    end: datetime = Field(serialization_alias="to")
    """The window's true end, exclusive."""
    policy: Literal["fair", "top_k"]
    model_versions: list[str] = Field(examples=[["20270105-031500-9f2c1a"]])
    """The versions that served these lists."""
    policy_revisions: list[int] = Field(examples=[[0, 1]])
    arms: list[str] = Field(examples=[[]])
    placements: list[str] = Field(examples=[["home"]])
    lists: int = Field(examples=[1886])
    users: int | None = Field(examples=[943])
    """Distinct users, for `admin` only. A guest with a `session_id` is one, and one with only a `history` is not."""
    measure: Measure = "served"
    """What counted as exposure: served slots by their rank, tiles seen, or each for some of the lists."""
    reported_share: float | None = Field(default=None, examples=[0.93])
    """The share of the lists that had an impression."""
    privacy: Privacy | None = Field(default=None, examples=[None])
    """Null for `admin`."""
    reason: str | None = Field(default=None, examples=[None])
    """Why there is nothing to report, or why an arm or a placement is withheld."""


class ProducerGroup(Reply):
    group: str = Field(examples=["indie"])
    """`(unknown)` holds the items with no label, or with that one."""
    items: int = Field(examples=[201])
    """Its items that any of the lists could have held."""
    exposure_share: float | None = Field(examples=[0.31])
    """The group's share of all exposure. A tile seen gives 1 or, where served slots count, rank r gives 0.8^(r − 1)."""
    slot_share: float | None = Field(examples=[0.35])
    target_share: float | None = Field(examples=[0.2])
    """Its share of the catalogue, against which `disparity` is measured."""
    merit_share: float | None = Field(examples=[0.24])
    """Its share of the relevance that the serving versions predicted."""
    exposure_per_merit: float | None = Field(examples=[1.29])
    coverage: float | None = Field(examples=[0.97])
    impressions: float = Field(examples=[13202])
    """Slots. An item in n groups gives each 1/n, here and in `clicks`."""
    clicks: float | None = Field(examples=[410])
    """Listed items that drew positive feedback."""
    click_through_rate: float | None = Field(examples=[0.031])
    revenue: float | None = Field(default=None, examples=[5120.5])
    """From purchases of its items that were feedback on a list that held them, less refunds."""


class ProducerAttribute(Reply):
    disparity: float | None = Field(examples=[0.58])
    """The squared distance of the exposure shares from the target shares."""
    total_groups: int = Field(examples=[5])
    next_offset: int | None = Field(examples=[None])
    """Pass it as `offset`, with `attribute`, for the next page of groups."""
    groups: list[ProducerGroup]
    """By label or, where they fill several pages, by falling exposure."""


class Uniform(Reply):
    """What lists drawn uniformly at random would give on as many slots."""

    exposure_gini: float | None = Field(default=None, examples=[0.19])
    gini: float | None = Field(default=None, examples=[0.12])
    coverage: float | None = Field(default=None, examples=[1.0])


class Lorenz(Reply):
    """The least shown `items` of the catalogue got `slots` of the slots and `exposure` of the exposure, as shares."""

    items: list[float] = Field(default=[], examples=[[0, 0.5, 1]])
    slots: list[float] = Field(default=[], examples=[[0, 0.08, 1]])
    exposure: list[float] = Field(default=[], examples=[[0, 0.02, 1]])


class UnderShown(Reply):
    """What lists brought the items outside those that take nine tenths of the version's plain lists' exposure."""

    clicks: float | None = Field(default=None, examples=[212])
    revenue: float | None = Field(default=None, examples=[1840.5])
    exposure_share: float | None = Field(default=None, examples=[0.27])
    click_share: float | None = Field(default=None, examples=[0.17])
    revenue_share: float | None = Field(default=None, examples=[0.16])


class VisitorsExposure(Reply):
    """How some visitors' lists spread their exposure."""

    lists: int = Field(examples=[1402])
    exposure_share: float | None = Field(examples=[0.74])
    exposure_gini: float | None = Field(examples=[0.77])
    coverage: float | None = Field(examples=[0.9])


class Producer(Reply):
    items: int = Field(default=0, examples=[1008])
    """Items that any of the lists could have held: the catalogue over which Gini and coverage run."""
    slots: int = Field(default=0, examples=[37720])
    under_shown: UnderShown = UnderShown()
    exposure_gini: float | None = Field(default=None, examples=[0.76])
    """Inequality of exposure among items: 0 is equal, and near 1 one item has all."""
    gini: float | None = Field(default=None, examples=[0.71])
    """The same of slots, whatever their ranks."""
    coverage: float | None = Field(default=None, examples=[0.98])
    popularity_rate: float | None = Field(default=None, examples=[0.76])
    """The share of slots held by the most popular fifth of items."""
    diversity: float | None = Field(default=None, examples=[0.41])
    """Simpson's index of the slots of the five popularity groups."""
    known_visitors: VisitorsExposure | None = None
    """Of visitors who had sent an event. This and `newcomers` are null unless there are lists of both."""
    newcomers: VisitorsExposure | None = None
    """Of visitors who had never sent one, as crawlers do not."""
    uniform: Uniform = Uniform()
    lorenz: Lorenz = Lorenz()
    attributes: dict[str, ProducerAttribute] = {}


class Quality(Reply):
    """How well some users were served. Each user counts once, however many lists they got."""

    users: int | None = Field(default=None, examples=[273])
    lists: int | None = Field(default=None, examples=[546])
    ndcg: float | None = Field(default=None, examples=[0.31])
    """For each user, `feedback_rate` times `ndcg_with_feedback`."""
    ndcg_interval: Interval | None = Field(default=None, examples=[[0.28, 0.34]])
    """At 95%, for all the groups of one attribute at once."""
    feedback_rate: float | None = Field(default=None, examples=[0.9])
    """The share of visits that drew feedback."""
    ndcg_with_feedback: float | None = Field(default=None, examples=[0.34])
    utility_kept: float | None = Field(default=None, examples=[0.96])
    """The lists' predicted DCG over that of the plain top k."""
    fallback_rate: float | None = Field(default=None, examples=[0.01])
    """The share of lists that were the popular fallback."""


class ConsumerGroup(Quality):
    group: str = Field(examples=["F"])
    """`(pooled)` holds the groups that are too small to name, and `(unknown)` the users with no label."""
    compared: bool = Field(examples=[True])
    """Whether the group counts in `gap`."""
    adjusted_ndcg: float | None = Field(default=None, examples=[0.32])
    """`ndcg`, had the group the same history lengths and request counts as everybody."""
    under_served: bool = Field(False, examples=[True])
    """Whether the test finds this group behind the rest."""
    reason: str | None = Field(default=None, examples=[None])


class ConsumerAttribute(Reply):
    status: Literal["ok", "no_feedback", "insufficient_data"]
    verdict: Literal["gap", "no_clear_gap", "unknown"]
    summary: str = Field(examples=["gender: users in F are served worse than the rest. Lists score 9% lower for F…"])
    """The verdict, or the reason for having none, in plain words."""
    disparity: float | None = Field(default=None, examples=[0.02])
    """The mean squared distance between two groups' curves of NDCG@1 … NDCG@20."""
    gap: float | None = Field(default=None, examples=[0.03])
    """The best group's `ndcg` less the worst's."""
    gap_interval: Interval | None = Field(default=None, examples=[[0.01, 0.05]])
    adjusted_gap: float | None = Field(default=None, examples=[0.02])
    """The gap in `adjusted_ndcg`."""
    p_value: float | None = Field(default=None, examples=[0.004])
    """From a permutation test by user, corrected for every comparison in this audit."""
    p_uncorrected: float | None = Field(default=None, examples=[0.002])
    best_group: str | None = Field(default=None, examples=["M"])
    worst_group: str | None = Field(default=None, examples=["F"])
    unknown_users: int | None = Field(examples=[0])
    total_groups: int = Field(examples=[2])
    next_offset: int | None = Field(examples=[None])
    groups: list[ConsumerGroup]
    """By label or, where they fill several pages, worst served first."""


class Consumer(Reply):
    overall: Quality = Quality()
    known_visitors: Quality | None = None
    """Without newcomers' lists, and so without crawlers. Null unless there are lists of both."""
    attributes: dict[str, ConsumerAttribute] = {}
    intersections: dict[str, ConsumerAttribute] = {}
    """Pairs of attributes, named like `age × gender`. A name or label that holds × itself stands in double quotes."""


class Share(Reply):
    attribute: str = Field(examples=["provider"])
    group: str = Field(examples=["indie"])
    arm: str | None = Field(examples=[None])
    """The arm that has this target, where the main policy does not."""
    placement: str | None = Field(None, examples=[None])
    """The placement whose lists it is about, where it is not about all."""
    min_share: float | None = Field(examples=[0.3])
    """For a ratio, the mean of what it came to while the lists were served. So too for `max_share`."""
    max_share: float | None = Field(examples=[None])
    share: float | None = Field(examples=[0.301])
    """Of exposure, with each user's weight capped, in the lists that the target is judged on."""


class Stratum(Reply):
    share: float | None = Field(examples=[0.301])
    lists: int = Field(examples=[1886])
    status: Status


class TargetReport(Share):
    """`share`, `lists` and `status` are the open lists', unless there are none, or only others miss."""

    lists: int = Field(examples=[1886])
    status: Status
    summary: str = Field(examples=["provider indie has 30.1% of exposure, and should have at least 30.0%: met."])
    start: datetime = Field(serialization_alias="from")
    """The part of the window in which the target was set."""
    end: datetime = Field(serialization_alias="to")
    in_force: bool
    """Whether it was still set at the window's end."""
    open: Stratum
    """Known visitors' lists that were drawn from the whole catalogue."""
    narrowed: Stratum
    """Lists with a filter, candidates or another rule, so far as they could both meet and miss the target."""
    newcomers: Stratum = Stratum(share=None, lists=0, status="insufficient_data")
    """Lists of visitors who had never sent an event: their open ones, unless there are none or only the others miss."""


class TargetCounts(Reply):
    """Of all targets, whichever page `targets` shows."""

    met: int = 0
    missed: int = 0
    unreachable: int = 0
    insufficient_data: int = 0


class Rule(Reply):
    """A target as the policy states it."""

    attribute: str = Field(examples=["seller"])
    group: str | None = Field(examples=[None])
    """Null for a rule for every group. It leaves out the groups that have a rule of their own."""
    arm: str | None = Field(examples=[None])
    placement: str | None = Field(examples=[None])


class RuleReport(Rule):
    demand: str = Field(examples=["at least 25% of its share of the catalogue"])
    in_force: bool
    status: Status
    """That of its worst group."""
    counts: TargetCounts
    """Of its groups."""
    summary: str = Field(examples=["Every seller should have at least 25% of its share of the catalogue: 700 met."])
    worst: list[TargetReport]
    """Up to 10 of its groups, the worst first."""


class RuleProgress(Rule):
    """From the window's start, or the rule's, to the end of the step."""

    groups: int = Field(examples=[700])
    within_limits: int = Field(examples=[640])
    """The groups whose share so far meets the rule, however few the lists are."""


class BudgetReport(Reply):
    """Of the fair lists that were served under the last settings of the main policy, or of an arm."""

    arm: str | None = Field(examples=[None])
    accuracy_budget: float = Field(examples=[0.05])
    predicted_loss: float = Field(examples=[0.046])
    """The share of the plain order's predicted DCG that lists gave up, for prices, targets and noise together."""
    unfit_rate: float = Field(examples=[0.0])
    """The share of lists into which a target brought an unfit item."""
    lists: int = Field(examples=[1886])
    status: Status
    summary: str = Field(examples=["Lists give up 4.6% of predicted accuracy, and the budget is 5.0%."])


class PromotionReport(Reply):
    """All that its items got in the lists where it was in force, also what they would have had without it."""

    name: str = Field(examples=["Spring"])
    rule: str = Field(examples=["item 50 pinned at rank 1 in home"])
    lists: int = Field(examples=[943])
    exposure_share: float | None = Field(examples=[0.1])
    """Of all lists in the window."""
    share_in_its_lists: float | None = Field(examples=[0.2])
    impressions: int = Field(examples=[920])
    clicks: int | None = Field(examples=[31])
    revenue: float | None = Field(examples=[84.5])
    summary: str = Field(examples=["Promotion Spring: item 50 pinned at rank 1 in home. Its items got 10.0% of all…"])


class Reach(Reply):
    consumer_attribute: str = Field(examples=["gender"])
    consumer_group: str = Field(examples=["F"])
    producer_attribute: str = Field(examples=["provider"])
    producer_group: str = Field(examples=["indie"])
    reach: float = Field(examples=[0.93])
    """The share of these users' lists that hold an item of the producer group."""
    exposure_share: float | None = Field(examples=[0.29])
    """The producer group's share of the exposure in these users' lists."""


class PairwiseAccuracy(Reply):
    """The chance that a clicked item stood above an unclicked one of its list, by the clicked item's group."""

    protected: float | None = Field(examples=[0.58])
    others: float | None = Field(examples=[0.66])


class ExpectedExposure(Reply):
    disparity: float = Field(examples=[2.1])
    relevance: float = Field(examples=[0.4])
    loss: float = Field(examples=[2.9])


class Measures(Reply):
    """How first pages treat the protected items, in their first 20 ranks."""

    protected: str = Field(examples=["long tail"])
    protected_ratio: float | None = Field(examples=[0.32])
    """Protected items' slots over the other items'."""
    rnd: float | None = Field(examples=[0.7])
    """0 is fair and 1 the worst possible, as for `rkl` and `rrd`."""
    rkl: float | None = Field(examples=[0.55])
    rrd: float | None = Field(examples=[0.9])
    attention_gap: float | None = Field(examples=[0.6])
    pairwise_accuracy: dict[str, PairwiseAccuracy]
    """`overall`, `within` and `between` groups."""
    expected_exposure: ExpectedExposure | None


class Sample(Reply):
    """Figures that need whole lists, from a random sample of those that have not expired. For `admin` only."""

    lists: int = Field(default=0, examples=[1886])
    reach: list[Reach] = []
    measures: Measures | None = None


class UnusualTraffic(Reply):
    item_id: str = Field(examples=["50"])
    day: date
    strangers_not_counted: int = Field(examples=[40])
    """Visitors who only browsed, beyond those that the item's other traffic makes credible. Rounded down to tens."""


class FairnessAudit(Scope):
    findings: list[str] = Field(
        examples=[["provider indie has 30.1% of exposure, and should have at least 30.0%: met."]]
    )
    """The main verdicts in plain words, the worst first."""
    producer: Producer = Producer()
    consumer: Consumer = Consumer()
    targets: list[TargetReport] = []
    """Missed ones first. Paged like groups."""
    target_counts: TargetCounts = TargetCounts()
    rules: list[RuleReport] = []
    """The same with one row for a rule for every group, and never paged. Those in force lead, the worst first."""
    budgets: list[BudgetReport] = []
    unusual_traffic: list[UnusualTraffic] = []
    """Items that may have had fake clicks in the window, the 100 largest cases first."""
    promotions: list[PromotionReport] = []
    sample: Sample = Sample()


class GroupRow(ProducerGroup):
    exposure_per_due: float | None = Field(examples=[1.03])
    """Its share of exposure over its floor in force or, without one, over `target_share`."""
    status: Status | None
    """That of its worst target in force."""
    targets: list[TargetReport]
    """Those in force come first."""


class GroupPage(Scope):
    attribute: str = Field(examples=["provider"])
    total_groups: int = Field(examples=[5])
    """Of those that `search` and `status` leave."""
    next_offset: int | None = Field(examples=[None])
    groups: list[GroupRow]


class ItemRow(Reply):
    """What an item got while it was in the group."""

    item_id: str = Field(examples=["sku-1"])
    title: str | None = Field(examples=["Teapot"])
    exposure_share: float | None = Field(examples=[0.002])
    """Of all items' exposure."""
    impressions: float | None = Field(examples=[66])
    """The times that it was listed."""
    clicks: float | None = Field(examples=[2])
    click_through_rate: float | None = Field(examples=[0.03])
    revenue: float | None = Field(default=None, examples=[25.0])


class GroupReport(Scope):
    """One producer group's own figures, naming no other."""

    attribute: str = Field(examples=["provider"])
    summary: str = Field(examples=["From 2027-01-04 09:00 to 2027-01-05 09:12 UTC, 4 items were listed 310 times…"])
    figures: ProducerGroup | None = None
    targets: list[TargetReport] = []
    total_items: int = Field(default=0, examples=[4])
    """With those that were sold out throughout."""
    next_offset: int | None = Field(default=None, examples=[None])
    items: list[ItemRow] = []
    """By falling exposure."""


class Point(Reply):
    start: datetime
    lists: int = Field(examples=[120])
    users: int | None = Field(examples=[96])
    exposure_gini: float | None = Field(examples=[0.85])
    uniform_exposure_gini: float | None = Field(examples=[0.51])
    gini: float | None = Field(examples=[0.78])
    uniform_gini: float | None = Field(examples=[0.35])
    coverage: float | None = Field(examples=[0.52])
    popularity_rate: float | None = Field(examples=[0.76])
    ndcg: float | None = Field(examples=[0.33])
    feedback_rate: float | None = Field(examples=[0.9])
    utility_kept: float | None = Field(examples=[0.96])
    target_shares: list[Share]
    """Up to 20 of the targets that this step's lists were served under, those that name their group first."""
    rule_progress: list[RuleProgress] = []
    """For each rule for every group that this step's lists were served under."""
    group_ndcg: dict[str, dict[str, float | None]] = Field(examples=[{"gender": {"F": 0.31, "M": 0.34}}])
    """For consumer attributes of up to 10 groups."""


class Series(Scope):
    step_seconds: int = Field(examples=[3600])
    points: list[Point] = []
    """Steps without lists are left out."""


class Result(Quality):
    """The figures of one arm's lists, or one placement's."""

    exposure_gini: float | None = Field(examples=[0.76])
    gini: float | None = Field(examples=[0.71])
    uniform_exposure_gini: float | None = Field(examples=[0.2])
    uniform_gini: float | None = Field(examples=[0.12])
    coverage: float | None = Field(examples=[0.98])
    popularity_rate: float | None = Field(examples=[0.76])
    click_through_rate: float | None = Field(examples=[0.031])
    under_shown: UnderShown = UnderShown()
    list_revenue: float | None = Field(default=None, examples=[5120.5])
    """From purchases that were feedback on one of these lists that held the item, less refunds."""


class RevenueTest(Reply):
    """An arm's revenue per user against the baseline's. It stays valid however often it is looked at."""

    baseline: str = Field(examples=[""])
    """The main policy or, if that has no users, the policy's first arm."""
    difference: float | None = Field(default=None, examples=[-0.12])
    difference_interval: Interval | None = Field(default=None, examples=[[-0.61, 0.37]])
    """At 95%, for all arms and all looks at once."""
    verdict: Literal["higher", "lower", "equal", "open"]
    """`equal` is to within 2% of the baseline."""
    users_needed: int | None = Field(default=None, examples=[310000])
    """How many more users of these two arms would close an open verdict, if the figures held."""
    summary: str = Field(examples=["Arm bold earns 3.08 per user, and the main policy 3.20. It is too early to tell…"])


class ArmResult(Result):
    arm: str = Field(examples=["control"])
    revenue: float | None = Field(default=None, examples=[30800.0])
    """All that its users spent during the experiment, less refunds of that. Null while nobody has bought anything."""
    revenue_per_user: float | None = Field(default=None, examples=[3.08])
    conversion: float | None = Field(default=None, examples=[0.05])
    """The share of its users who bought something."""
    revenue_test: RevenueTest | None = None


class ExperimentArm(Reply):
    arm: str = Field(examples=["bold"])
    share: float = Field(examples=[0.1])
    settings: list[str] = Field(examples=[["accuracy budget: 10%, was the version's own"]])
    """How it differed from the main policy at the start."""


class ExperimentEntry(Reply):
    """A time for which an A/B split compared the same things in the same shares."""

    experiment_id: int = Field(examples=[2])
    status: Literal["running", "ended"]
    started_at: datetime
    ended_at: datetime | None = Field(examples=[None])
    follows: int | None = Field(examples=[1])
    """The experiment that ended as this one started afresh. None of its figures count here."""
    changes: list[str] = Field(examples=[["arm bold, share of users: 50%, was 10%"]])
    """What changed in the policy at the start."""
    arms: list[ExperimentArm]
    """The first is the baseline."""
    summary: str = Field(examples=["Experiment 2 started on 2027-01-04 at 09:30 UTC and is running. It started…"])


class Experiments(Reply):
    experiments: list[ExperimentEntry]


class ArmComparison(Scope):
    experiment: ExperimentEntry | None = None
    final: bool = False
    """Whether this is the result that was kept at the experiment's end, which nothing changes."""
    arms: list[ArmResult] = []  # type: ignore[assignment]
    results: list[ArmResult] = []
    """The same as `arms`."""
    withheld: list[str] = []
    """Below `admin`, the arms that have too few lists for a step of their own, and so no row."""
    gap: float | None = Field(default=None, examples=[0.01])
    """The best arm's `ndcg` less the worst's."""
    gap_interval: Interval | None = Field(default=None, examples=[[0, 0.03]])
    p_value: float | None = Field(default=None, examples=[0.4])
    """Like `gap_interval`, it stays valid however often it is looked at."""


class PlacementResult(Result):
    placement: str = Field(examples=["home"])
    """Empty for the lists that named none."""
    lists: int = Field(examples=[1886])
    """Guests' too."""
    exposure_share: float | None = Field(examples=[0.62])
    """Its share of all placements' exposure."""
    measure: Measure = "served"
    reported_share: float | None = Field(default=None, examples=[0.93])


class PlacementComparison(Scope):
    results: list[PlacementResult] = []
    withheld: list[str] = []
    """Below `admin`, the placements that have too few lists for a step of their own, and so no row."""
