"""Mining the association rules of events, and matching them to requests."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from overflight.formats.json_codec import encode_json
from overflight.schema.batch import (
    Array,
    DictionaryColumn,
    build_category_index,
    encode_categories,
    find_unique_values,
)
from overflight.tasks.rules.config import BAND_SCALE, BANDS
from overflight.tasks.rules.features import RULE_ATTRIBUTES, AttributeEncoder, get_rule_value
from overflight.tasks.rules.parameters import AssociationRule

KEY_CACHE_SIZE = 1 << 14
MAX_DENSE_KEYS_PER_ROW = 16  # up to this, counting every possible key is faster than sorting


class MiningResult(NamedTuple):
    rules: list[AssociationRule]  # by decreasing confidence
    # attribute -> each seen value, sorted -> its effect on the level, given the other attributes
    effects_db: dict[str, dict[str, float]]


def mine_rules(
    columns: Mapping[str, Array], bands: Array, thresholds: Mapping[str, float]
) -> MiningResult:
    """Return the rules and effects of the attribute `columns` and the `bands`, each (events,)."""
    from overflight.estimators.belief_network.ordinal import fit_state_effects
    from overflight.estimators.fp_growth_cube import FPGrowthCube

    seen_values, codes = {}, []
    for name, column in columns.items():
        items = {
            value: item for value in set(column.tolist()) if (item := get_rule_value(name, value))
        }
        seen_values[name] = sorted(set(items.values()))
        index = build_category_index(seen_values[name])
        codes.append(
            encode_categories(column, {value: index[item] for value, item in items.items()})
        )
    miner = FPGrowthCube(**thresholds).fit(np.array(codes).T, bands)
    rules = []
    for rule in sorted(miner.rules_, key=lambda rule: -rule.confidence):
        pairs = zip(columns, rule.antecedent, strict=True)
        when = {name: seen_values[name][code] for name, code in pairs if code >= 0}
        scores = rule.support, rule.confidence, rule.lift
        rules.append(AssociationRule(when, BANDS[rule.consequent], *scores, rule.row_count))

    cube = miner.cube_
    cells, cell_ids = np.unique(cube.cells[:-1], axis=1, return_inverse=True)
    counts = np.bincount(cell_ids, cube.counts)
    means_db = np.bincount(cell_ids, cube.counts * BAND_SCALE.centers[cube.cells[-1]]) / counts
    sizes = list(map(len, seen_values.values()))
    fitted = fit_state_effects(list(cells), sizes, means_db, counts, tol=1e-9)
    effects_db = {
        name: dict(zip(seen_values[name], effects[:-1].tolist(), strict=True))
        for name, effects in zip(columns, fitted.effects, strict=True)
    }
    return MiningResult(rules, effects_db)


class RuleMatcher:
    """A request's key has one digit per attribute, which is 0 unless a rule has its value.

    Requests with the same key match the same rules. A set of rules is a bit mask.
    """

    def __init__(
        self, rules: Sequence[AssociationRule], encoders: Mapping[str, AttributeEncoder]
    ) -> None:
        self._encoded_rules = [encode_json(vars(rule)) for rule in rules]
        self._key_terms: dict[str, Array] = {}  # indexed by the attribute's code
        self._rule_masks: list[list[int]] = []  # by attribute and digit: the compatible rules
        radix = 1
        for name in RULE_ATTRIBUTES:
            masks: dict[str | None, int] = {None: 0}
            for index, rule in enumerate(rules):
                value = rule.when.get(name)
                masks[value] = masks.get(value, 0) | 1 << index
            if len(masks) > 1:
                digits = _build_digit_lookup(name, encoders[name], build_category_index(masks))
                self._key_terms[name] = digits * radix
                self._rule_masks.append([mask | masks[None] for mask in masks.values()])
                radix *= len(masks)
        self._get_json = lru_cache(KEY_CACHE_SIZE)(self._encode_matches)

    def match_rules(self, codes: Mapping[str, Array]) -> DictionaryColumn:
        """Return each row's matching rules as a JSON list, in the order of `rules`."""
        keys = np.zeros(len(codes[RULE_ATTRIBUTES[0]]), np.intp)
        for name, terms in self._key_terms.items():
            keys += terms.take(codes[name])
        unique_keys, inverse = _find_unique_keys(keys)
        texts: dict[bytes, int] = {}
        ids = [texts.setdefault(self._get_json(key), len(texts)) for key in unique_keys.tolist()]
        return DictionaryColumn(list(texts), np.array(ids).take(inverse))

    def _encode_matches(self, key: int) -> bytes:
        mask = (1 << len(self._encoded_rules)) - 1
        for masks in self._rule_masks:
            key, digit = divmod(key, len(masks))
            mask &= masks[digit]
        texts = []
        while mask:
            index = mask.bit_length() - 1
            texts.append(self._encoded_rules[index])
            mask ^= 1 << index
        return b"[%b]" % b",".join(reversed(texts))


def _find_unique_keys(keys: Array) -> tuple[Array, Array]:
    if keys.max() > MAX_DENSE_KEYS_PER_ROW * len(keys):
        return find_unique_values(keys)
    lookup = np.bincount(keys)
    (unique_keys,) = lookup.nonzero()
    lookup[unique_keys] = np.arange(len(unique_keys))
    return unique_keys, lookup.take(keys)


def _build_digit_lookup(
    name: str, encoder: AttributeEncoder, digits: Mapping[str | None, int]
) -> Array:
    return encoder.build_lookup(lambda value: digits.get(get_rule_value(name, value), 0), 0)
