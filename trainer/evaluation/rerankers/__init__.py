"""Re-rankers from the literature, for offline comparison. Each is one module and one row of `RERANKERS`."""

from dataclasses import dataclass
from functools import partial

from multifr.trainer.evaluation.rerankers import (
    equity_of_attention,
    fa_ir,
    fair_bandit,
    fair_co,
    fair_rec,
    foeir,
    optimum,
    p_mmf,
)
from multifr.trainer.evaluation.rerankers.problem import Rerank


@dataclass(frozen=True)
class Reranker:
    """`usual` is the strength of the method's own row in a table, and `sweep` those of its frontier, weakest first.

    An `online` method answers each user as they come; the others need all users at once.
    """

    title: str
    rerank: Rerank
    usual: float
    sweep: tuple[float, ...]
    online: bool = True


_SHARES = (0.25, 0.5, 0.75, 1)

RERANKERS = {
    "foeir": Reranker("FOEIR", foeir.rerank, 1, _SHARES),
    "foeir-treatment": Reranker("FOEIR, treatment", partial(foeir.rerank, constraint="treatment"), 1, _SHARES),
    "foeir-impact": Reranker("FOEIR, impact", partial(foeir.rerank, constraint="impact"), 1, _SHARES),
    "fairbandit": Reranker("FairBandit", fair_bandit.rerank, 0.5, (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)),
    "fairrec": Reranker("FairRec", fair_rec.rerank, 0.5, (0.1, 0.2, 0.3, 0.4, 0.5, 0.7), online=False),
    "fair-star": Reranker("FA*IR", fa_ir.rerank, 0.5, (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)),
    "attention": Reranker("Equity of attention", equity_of_attention.rerank, 0.05, (0.01, 0.02, 0.035, 0.05, 0.1, 0.2)),
    "fairco": Reranker("FairCo", fair_co.rerank, 0.02, (0.005, 0.01, 0.02, 0.04, 0.06, 0.1)),
    "p-mmf": Reranker("P-MMF", p_mmf.rerank, 1.5, (0.5, 1, 1.25, 1.5, 1.75, 2, 3)),
    "optimum": Reranker("Offline optimum of slots", optimum.rerank, 0.8, (0.3, 0.55, 0.8, 1.1, 1.5, 2.5), online=False),
}
