import numpy as np
import pandas as pd
import pytest
from mlxtend.frequent_patterns import association_rules, fpgrowth
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline

from overflight.estimators.fp_growth_cube import FPGrowthCube, build_cube, find_frequent_itemsets


def generate_columns(seed, rows=1000):
    """The last column depends on the first two. The third is noise, with missing values."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(2, size=rows), rng.integers(3, size=rows)
    outcome = np.where(
        rng.random(rows) < 0.8, first * (1 + (second == 2)), rng.integers(3, size=rows)
    )
    return [first, second, rng.integers(-1, 4, rows), outcome]


def mine_rules(columns, *thresholds):
    return FPGrowthCube(*thresholds).fit(np.array(columns[:-1]).T, columns[-1]).rules_


def run_mlxtend(columns, min_support):
    items = [(a, code) for a, column in enumerate(columns) for code in range(column.max() + 1)]
    one_hot = pd.DataFrame(np.column_stack([columns[a] == code for a, code in items]))

    def encode_itemset(itemset):
        codes = dict(items[item] for item in itemset)
        return tuple(codes.get(a, -1) for a in range(len(columns)))

    return fpgrowth(one_hot, min_support), encode_itemset


@pytest.mark.parametrize("min_support", [0.001, 0.01, 0.07, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_itemsets_and_counts_equal_mlxtend(seed, min_support):
    columns = generate_columns(seed)
    itemsets, encode_itemset = run_mlxtend(columns, min_support)
    expected = {
        encode_itemset(row.itemsets): round(row.support * 1000) for row in itemsets.itertuples()
    }
    actual = find_frequent_itemsets(build_cube(columns), min_support)
    assert actual == expected | {(-1, -1, -1, -1): 1000}


def test_rules_equal_mlxtend_without_redundant_rules():
    columns = generate_columns(0)
    itemsets, encode_itemset = run_mlxtend(columns, 0.02)
    strong = [
        rule
        for rule in association_rules(itemsets, min_threshold=0.5).itertuples()
        if encode_itemset(rule.consequents)[:-1] == (-1, -1, -1)
    ]
    expected = {
        (encode_itemset(r.antecedents)[:-1], encode_itemset(r.consequents)[-1]): (
            r.support,
            r.confidence,
            r.lift,
        )
        for r in strong
        if r.lift > 1
        and not any(
            s.consequents == r.consequents
            and s.antecedents < r.antecedents
            and s.confidence >= r.confidence
            for s in strong
        )
    }
    actual = {rule[:2]: rule[3:] for rule in mine_rules(columns, 0.02, 0.5, 1)}
    assert len(strong) > len(actual) > 5
    assert actual == {key: pytest.approx(scores) for key, scores in expected.items()}


def test_insignificant_condition_is_dropped():
    rules = mine_rules(generate_columns(1, 20_000), 0.01, 0.5, 0.001)
    assert {(rule.antecedent, rule.consequent) for rule in rules} == {
        ((0, -1, -1), 0),
        ((1, -1, -1), 1),
        ((1, 0, -1), 1),
        ((1, 1, -1), 1),
        ((1, 2, -1), 2),
    }


def test_a_single_row_makes_no_rule():
    column = np.arange(30)
    assert mine_rules([column, column], 0.01, 0.5, 1) == []


def test_works_in_a_pipeline_and_a_grid_search():
    *columns, y = generate_columns(0)
    pipeline = make_pipeline(FPGrowthCube(), BernoulliNB())
    search = GridSearchCV(pipeline, {"fpgrowthcube__min_support": [0.01, 0.3]}, cv=2)
    assert search.fit(np.array(columns).T, y).best_score_ > 0.8
