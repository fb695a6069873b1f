// Numbers and field names, as people write them.

export const EMPTY_VALUE = "–";
const UNITS = {
  db: "dB",
  kg: "kg",
  km: "km",
  m: "m",
  mps: "m/s",
  min: "min",
  h: "h",
  deg: "°",
  c: "°C",
  hpa: "hPa",
  years: "years",
  percent: "%",
  pct: "%",
  km2: "km²",
};
const NAMES = {
  epnl: "EPNL",
  sel: "SEL",
  lamax: "LAmax",
  laeq: "LAeq",
  lden: "Lden",
  ldn: "Ldn",
  lnight: "Lnight",
  wecpnl: "WECPNL",
  rmse: "RMSE",
  mape: "MAPE",
  mae: "MAE",
  r2: "R²",
  u1: "U1",
  co2: "CO₂",
  qnh: "QNH",
  rvm: "RVM",
  db: "dB",
  timezone: "time zone",
  takeoff: "take-off",
};

const spellWord = (word) => (Object.hasOwn(NAMES, word) ? NAMES[word] : word);

/** "very_smooth" as "Very smooth". */
export function formatLabel(name) {
  const words = name.split("_").map(spellWord).join(" ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** "sel_rmse_db" as ["SEL RMSE", "dB"]. In "within_1_db" the unit is not the value's. */
export function splitNameAndUnit(name) {
  const [, stem, ending] = name.match(/^(.*)(?<!_\d+)_([a-z]+2?)$/) ?? [];
  return Object.hasOwn(UNITS, ending)
    ? [formatLabel(stem), UNITS[ending]]
    : [formatLabel(name), ""];
}

/** "distance_m" as "Distance (m)". */
export function formatTitle(name) {
  const [words, unit] = splitNameAndUnit(name);
  return unit ? `${words} (${unit})` : words;
}

function getMaxDecimals(value) {
  if (Math.abs(value) >= 100) return 0;
  return Math.abs(value) >= 1 ? 2 : 3;
}

/** With so many decimals, or else with three or four figures. */
export function formatNumber(value, decimals) {
  if (value == null) return EMPTY_VALUE;
  return value.toLocaleString("en-GB", {
    minimumFractionDigits: decimals ?? 0,
    maximumFractionDigits: decimals ?? getMaxDecimals(value),
  });
}

export const formatPercent = (fraction, decimals = 0) =>
  fraction == null ? EMPTY_VALUE : `${formatNumber(100 * fraction, decimals)}\u00a0%`;

export const formatCount = (quantity, noun) =>
  `${formatNumber(quantity, 0)} ${noun}${quantity === 1 ? "" : "s"}`;

/** An ISO time on its own clock, to the minute. */
export const formatTime = (time) => time?.slice(0, 16).replace("T", " ") ?? EMPTY_VALUE;

/** Any value of a request or a response. */
export function formatValue(value) {
  if (typeof value === "number") return formatNumber(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  return Array.isArray(value) ? formatCount(value.length, "item") : (value ?? EMPTY_VALUE);
}
