// Plain objects, and lists of them.

export const pluck = (rows, name) => rows.map((row) => row[name]);

/** An object, without some of its names. */
export const omit = (record, ...names) =>
  Object.fromEntries(Object.entries(record).filter(([name]) => !names.includes(name)));

/** An object, with each value changed. */
export const mapValues = (record, change) =>
  Object.fromEntries(Object.entries(record).map(([name, value]) => [name, change(value, name)]));

/** The names that have a value in some row, in the first row's order. */
export const listPopulatedNames = (rows) =>
  Object.keys(rows[0] ?? {}).filter((name) => rows.some((row) => row[name] != null));
