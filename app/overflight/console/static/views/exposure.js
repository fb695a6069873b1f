// Each monitor's exposure, against the limits.

import { fetchRouteSpec } from "../api/catalog.js";
import {
  buildAxis,
  buildCategoryAxis,
  buildDayAxis,
  buildHorizontalLine,
  buildVerticalLine,
} from "../charts/axes.js";
import { createChart } from "../charts/chart.js";
import { BLUE, GREY, INK, VERMILION } from "../charts/theme.js";
import { buildMarkers } from "../charts/traces.js";
import { createFormView } from "../forms/form.js";
import { createOperationForm } from "../forms/operation.js";
import {
  createLabelledField,
  createNote,
  createPanel,
  createSelect,
  createStack,
  createWarningList,
} from "../page/blocks.js";
import { el, setChildren } from "../page/dom.js";
import { pluck } from "../page/records.js";
import { createCollapsedTable, createTable } from "../page/table.js";
import { formatLabel, formatNumber } from "../page/formatting.js";
import { createModelBanner } from "../tasks/basis.js";

const PATH = "/v1/noise/exposure";
const INDICATORS = ["lden", "lnight", "ldn", "wecpnl"];
const VERDICTS = {
  above: { legend: "Above the limit", color: VERMILION, symbol: "triangle-up" },
  within: { legend: "Within it", color: BLUE, symbol: "circle" },
  unknown: { legend: "Unknown: days are incomplete", color: GREY, symbol: "square" },
};
const LIMIT_LINE = { color: INK, width: 1.5, dash: "dash" };
const MONITOR_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "star"];

const getLimitOptionName = (indicator) => `${indicator}_limit_db`;

export default async function renderExposureView() {
  const { summary, form: body } = await fetchRouteSpec(PATH);
  let indicator = INDICATORS[0]; // kept from one response to the next

  function show(response, call) {
    const container = createStack();
    const draw = () => {
      const option = getLimitOptionName(indicator);
      const limitDb = call.form[option] ?? body.schema.properties[option].default;
      setChildren(
        container,
        createMonitorPanel(response, indicator, limitDb),
        createDailyPanel(response, indicator, limitDb),
      );
    };
    const onchange = ({ target }) => {
      indicator = target.value;
      draw();
    };
    const choices = INDICATORS.map((name) => [name, formatLabel(name)]);
    draw();
    return [
      response.model.version && [
        createModelBanner(response),
        createNote("That model gave the levels that were not measured."),
      ],
      createWarningList(response.warnings),
      el(
        "div.toolbar",
        createLabelledField("Indicator", createSelect(choices, indicator, { onchange })),
      ),
      container,
    ];
  }

  const form = await createOperationForm(PATH, {
    command: "exposure",
    sampled: ["events"],
    assumed: { timezone: "UTC" },
    first: ["timezone", ...INDICATORS.map(getLimitOptionName)],
    show,
  });
  return createFormView("Exposure", summary, form);
}

function createMonitorPanel({ period }, indicator, limitDb) {
  const name = formatLabel(indicator);
  const level = `${indicator}_db`;
  const verdict = `${indicator}_verdict`;
  const traces = Object.entries(VERDICTS).map(([key, { legend, ...marker }]) => {
    const subset = period.filter((row) => row[verdict] === key);
    const indices = subset.map((row) => period.indexOf(row));
    return buildMarkers(
      pluck(subset, level),
      indices,
      { ...marker, size: 13 },
      { name: legend, hoverinfo: "x" },
    );
  });
  const layout = {
    xaxis: buildAxis(`${name} (dB)`),
    yaxis: buildCategoryAxis(pluck(period, "monitor")),
    shapes: [buildVerticalLine(limitDb, LIMIT_LINE)],
    showlegend: true,
    hovermode: "y",
  };
  const columns = [
    "monitor",
    { name: level, show: (row) => formatNumber(row[level], 1) },
    {
      name: verdict,
      title: "Verdict",
      show: (row) => el(`span.tag.${row[verdict]}`, row[verdict]),
    },
    { name: `${indicator}_days_above`, title: "Days above" },
    "complete_days",
    "events",
  ];
  const [{ first_date, last_date }] = period;
  return createPanel(
    `${name} by monitor`,
    createNote(`From ${first_date} to ${last_date}. The dashed line is the limit, ${limitDb} dB.`),
    createChart(`${name} at each monitor, against the limit`, traces, layout, {
      height: 110 + 28 * period.length,
    }),
    createTable("Monitors", columns, period),
  );
}

function createDailyPanel({ rows }, indicator, limitDb) {
  const name = formatLabel(indicator);
  const level = `${indicator}_db`;
  const traces = [...Map.groupBy(rows, (row) => row.monitor)].map(([monitor, days], i) => {
    const symbol = MONITOR_SYMBOLS[i % MONITOR_SYMBOLS.length];
    return {
      name: monitor,
      x: pluck(days, "date"),
      y: pluck(days, level),
      mode: "lines+markers",
      line: { width: 1.5 },
      marker: { size: 7, symbol: days.map((day) => (day.complete ? symbol : `${symbol}-open`)) },
    };
  });
  const layout = {
    xaxis: buildDayAxis(pluck(rows, "date")),
    yaxis: buildAxis(`${name} (dB)`),
    shapes: [buildHorizontalLine(limitDb, LIMIT_LINE)],
  };
  const columns = ["monitor", "date", ...INDICATORS.map((item) => `${item}_db`), "complete"];
  return createPanel(
    "Day by day",
    createNote("A hollow mark is a day that is not complete, so its level may be too low."),
    createChart(`${name} on each day`, traces, layout, { height: 380 }),
    createCollapsedTable("Days", columns, rows),
  );
}
