"""Association rule peers: PyFIM and mlxtend. Both predict from the same rule index."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.peers import Peer


def create_rule_miners(tables, algorithm):
    """Return the PyFIM peer, and for small tables the mlxtend peer, which is much slower."""
    miner_types = (PyFIM, Mlxtend) if len(tables.train) < 100_000 else (PyFIM,)
    return [
        miner_type(algorithm.min_support, algorithm.min_confidence) for miner_type in miner_types
    ]


class _Miner(Peer):
    def __init__(self, min_support, min_confidence):
        self._support, self._confidence = min_support, min_confidence

    def fit(self, rows):
        (baskets, keys), (items, names) = pd.factorize(rows.basket), pd.factorize(rows.item)
        counts = np.bincount(items)
        # PyFIM and mlxtend are both faster if the infrequent items are removed first.
        is_frequent = (counts / len(keys) >= self._support)[items]
        self._rules = self._mine_rules(baskets[is_frequent], items[is_frequent], len(keys))
        self._names, self._counts, self._index = names, counts, None

    def _mine_rules(self, baskets, items, basket_count):
        """Return rows of (consequent, antecedent, confidence, lift)."""
        raise NotImplementedError

    def predict(self, rows):
        best = [self.predict_row([basket]) for basket in rows["items"]]
        return {"prediction": pa.array(best, pa.string())}

    def predict_row(self, values):
        if self._index is None:
            self._index = self._build_rule_index()
        basket, best_rank, best = set(values[0]), len(self._rules), None
        for item in basket:
            for rank, antecedent, consequent in self._index.get(item, ()):
                if rank > best_rank:
                    break
                if consequent not in basket and antecedent <= basket:
                    best_rank, best = rank, consequent
        return best

    def _build_rule_index(self):
        index, names = defaultdict(list), [str(name) for name in self._names]
        best_first = sorted(self._rules, key=lambda rule: (-rule[2], -rule[3]))
        for rank, (consequent, antecedent, *_) in enumerate(best_first):
            rarest = min(antecedent, key=self._counts.__getitem__)
            index[names[rarest]].append((rank, {names[i] for i in antecedent}, names[consequent]))
        return index


class PyFIM(_Miner):
    name, imports = "PyFIM", ("fim",)

    def _mine_rules(self, baskets, items, basket_count):
        from fim import fpgrowth

        ends = [0, *np.bincount(baskets, minlength=basket_count).cumsum().tolist()]
        ordered = items[np.argsort(baskets, kind="stable")].tolist()
        lists = [ordered[start:end] for start, end in pairwise(ends)]
        thresholds = {"supp": 100 * self._support, "conf": 100 * self._confidence}
        return fpgrowth(lists, target="r", zmin=2, report="cl", mode="o", **thresholds)


class Mlxtend(_Miner):
    name, imports = "mlxtend", ("mlxtend.frequent_patterns",)

    def _mine_rules(self, baskets, items, basket_count):
        from mlxtend.frequent_patterns import association_rules, fpgrowth

        columns, frequent_items = pd.factorize(items)
        incidence = np.zeros((basket_count, len(frequent_items)), bool)
        incidence[baskets, columns] = True
        frequent = fpgrowth(
            pd.DataFrame(incidence, columns=frequent_items), self._support, use_colnames=True
        )
        metrics = ["confidence", "lift"]
        rules = association_rules(frequent, min_threshold=self._confidence, return_metrics=metrics)
        rows = rules[["consequents", "antecedents", *metrics]].itertuples(index=False)
        return [(*consequents, *rest) for consequents, *rest in rows if len(consequents) == 1]
