"""The baselines that a model must beat: the group mean, and default gradient boosting.

Each is fitted to `target`, of shape (train rows,), without its NaNs, and predicts the test rows.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories
from overflight.schema.fields import NUMERIC_TYPES, FieldSpec, FieldType
from overflight.schema.timestamps import DAY_S, compute_local_seconds, find_modal_offset

MAX_TRAIN_ROWS = 200_000  # boosting is fitted to the latest rows
MAX_CATEGORIES = 255  # scikit-learn's limit


def predict_group_means(
    train_rows: RecordBatch, target: Array, test_rows: RecordBatch, names: Sequence[str]
) -> Array:
    """Return for each test row the mean target of the train rows that equal it in `names`.

    For an unseen group, the last names are dropped until the group has train rows.
    """
    has_target = ~np.isnan(target)
    target = target[has_target]
    means = np.full(len(test_rows), target.mean())
    group_ids = np.zeros(len(target) + len(test_rows), dtype=np.intp)
    for name in names:  # each name subdivides the groups
        column = np.append(train_rows[name][has_target], test_rows[name])
        categories = build_category_index(dict.fromkeys(column.tolist()))
        keys = group_ids * len(categories) + encode_categories(column, categories)
        _, group_ids = np.unique(keys, return_inverse=True)
        train_ids, test_ids = np.split(group_ids, [len(target)])
        counts = np.bincount(train_ids, minlength=group_ids.max() + 1)[test_ids]
        sums = np.bincount(train_ids, target, minlength=group_ids.max() + 1)[test_ids]
        np.divide(sums, counts, out=means, where=counts > 0)
    return means


def predict_boosting(
    train_rows: RecordBatch, target: Array, test_rows: RecordBatch, fields: Sequence[FieldSpec]
) -> Array:
    """Return the test rows' predictions by a default HistGradientBoostingRegressor on `fields`.

    Text is categorical, and a time is the time of day.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    indices = np.flatnonzero(~np.isnan(target))[-MAX_TRAIN_ROWS:]
    train_rows, train_count = train_rows.take(indices), len(indices)
    # Stored training rows may have columns that `test_rows` lacks, and lack newer fields.
    names = [name for name in train_rows.columns if name in test_rows]
    rows = RecordBatch.concat(
        [RecordBatch({name: part[name] for name in names}) for part in (train_rows, test_rows)]
    )
    fields = [f for f in fields if f.name in names and train_rows.is_present(f.name).any()]
    features = np.column_stack([_encode_field(field, rows, train_count) for field in fields])
    is_categorical = [field.field_type not in NUMERIC_TYPES for field in fields]
    model = HistGradientBoostingRegressor(categorical_features=is_categorical, random_state=0)
    return model.fit(features[:train_count], target[indices]).predict(features[train_count:])


def encode_ordinal(column: Array, train_count: int) -> Array:
    """Return text as codes of the most frequent values in its first `train_count` cells, or NaN."""
    if column.dtype != object:
        return column
    frequent = Counter(filter(None, column[:train_count].tolist())).most_common(MAX_CATEGORIES)
    codes = encode_categories(column, build_category_index(name for name, _ in frequent))
    return np.where(codes < 0, np.nan, codes)


def _encode_field(field: FieldSpec, rows: RecordBatch, train_count: int) -> Array:
    if field.field_type is FieldType.TIME:
        return compute_local_seconds(rows, find_modal_offset(rows)) % DAY_S
    return encode_ordinal(rows[field.name], train_count)
