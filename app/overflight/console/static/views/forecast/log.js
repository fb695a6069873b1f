// A monitor's readings, taken from a log.

import { fetchJson, Problem } from "../../api/client.js";
import {
  createLabelledField,
  createPanel,
  createSelect,
  createWarningList,
} from "../../page/blocks.js";
import { el } from "../../page/dom.js";
import { createSlot, loadInto } from "../../page/slots.js";

const DAY_MS = 86_400_000;
const DAYS_USED = 7;
const MAX_MONITOR_COUNT = 100;
const OFFSET = /(Z|[+-]\d\d:?\d\d)$/i;

/** A time with no offset is read as UTC, so that the browser's own summer time cannot move it. */
const parseMilliseconds = (time) => Date.parse(OFFSET.test(time) ? time : `${time}Z`);

/** The readings of the last few days, in order. One with a bad time is kept, to be rejected. */
export function selectLatestReadings(readings, days) {
  const timed = readings
    .map((reading) => ({ reading, ms: parseMilliseconds(reading.time) }))
    .sort((a, b) => a.ms - b.ms);
  const startMs = timed.at(-1)?.ms - days * DAY_MS;
  const isOld = ({ ms }) => ms <= startMs;
  return timed.filter((item) => !isOld(item)).map(({ reading }) => reading);
}

/**
 * The panel in which a log and one of its monitors are chosen. It starts with the `sample`.
 *   getTypedMonitor()                     the monitor for a log that names none
 *   take({monitor, readings}, file)    is given each choice
 */
export function createLogPanel({ sample, getTypedMonitor, take }) {
  async function open(file) {
    const set = unnamed.checked ? `monitor=${getTypedMonitor()}` : null;
    const query = { limit: MAX_MONITOR_COUNT, set };
    const { rows, error, notes } = await fetchJson({
      path: "/v1/tables/forecast/reading",
      query,
      form: { file },
    });
    if (!rows.length) throw new Problem(422, { detail: error ?? "The file has no readings." });
    const choose = ({ monitor, readings }) =>
      take({ monitor, readings: selectLatestReadings(readings ?? [], DAYS_USED) }, file);
    choose(rows[0]);
    const monitors = rows.map(({ monitor }, row) => [row, monitor]);
    const onchange = ({ target }) => choose(rows[target.value]);
    return [
      createLabelledField(`Monitor in ${file.name}`, createSelect(monitors, 0, { onchange })),
      file !== sample && createWarningList(notes),
    ];
  }

  const reopen = () => loadInto(opened, () => open(log.files[0] ?? sample));
  const log = el("input", { type: "file", onchange: reopen });
  const unnamed = el("input", { type: "checkbox", onchange: () => log.files.length && reopen() });
  const opened = createSlot(() => open(sample));
  return createPanel(
    "",
    createLabelledField("Take the readings from a log", log),
    el("label.check", unnamed, "It names no monitor: use the one below"),
    opened,
  );
}
