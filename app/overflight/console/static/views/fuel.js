// One flight's burn, among similar past flights and beside other types.

import { fetchActiveModel } from "../api/catalog.js";
import { createIntervalChart } from "../charts/intervals.js";
import { createFormView } from "../forms/form.js";
import { createPredictionForm } from "../forms/prediction.js";
import { createNote, createPanel } from "../page/blocks.js";
import { listPopulatedNames, omit } from "../page/records.js";
import { createTable, defineTimeColumn } from "../page/table.js";
import { renderPrediction } from "../tasks/predictions.js";
import { createModelBanner } from "../tasks/basis.js";
import { createTypeComparison } from "../tasks/comparison.js";

const DEFAULT_TYPES = ["A319", "A320", "A20N", "A321", "A21N", "B737", "B738", "B38M"];
const MEASURE = "Fuel (kg)";

const toPoint = ({ fuel_kg, lower_kg, upper_kg }) => ({
  value: fuel_kg,
  lower: lower_kg,
  upper: upper_kg,
});

export default async function renderFuelView() {
  const model = await fetchActiveModel("fuel");
  const compare = createTypeComparison(model, {
    defaultTypes: DEFAULT_TYPES,
    toPoint,
    remark: "Each type on the same route with the same payload.",
  });
  const show = (response, request) => [
    createModelBanner(response),
    createPanel("", renderPrediction(response)),
    createPanel("Among similar past flights", renderSimilarFlights(response)),
    // A mass and a tail belong to one aircraft, and say nothing of another type.
    compare(omit(request, "takeoff_mass_kg", "tail"), response, MEASURE),
  ];
  const form = await createPredictionForm(model, show, {
    also: ["distance_km", "flight_time_min"],
  });
  return createFormView("Fuel", model.summary, form);
}

function renderSimilarFlights(response) {
  const { basis, similar: flights } = response;
  if (!flights.length) {
    return createNote(
      basis === "physics"
        ? "This model has no past flights. Once it is trained on yours, the most similar appear here."
        : "No flight of this type was among those that the model learnt from.",
    );
  }
  const formatFlightName = ({ origin, destination, time }, i) =>
    [`${i + 1}.`, origin && destination && `${origin}–${destination}`, time?.slice(0, 10)]
      .filter(Boolean)
      .join(" ");
  const rows = [
    { name: "This flight", ...toPoint(response), highlighted: true },
    ...flights.map((flight, i) => ({ name: formatFlightName(flight, i), value: flight.fuel_kg })),
  ];
  const columns = listPopulatedNames(flights).map((name) =>
    name === "time" ? defineTimeColumn(name) : name,
  );
  const past = basis === "simulated" ? "simulated flights" : "flights";
  return [
    createNote(
      `The prediction and its 90 % interval, above what the nearest ${past} of this type burnt.`,
    ),
    createIntervalChart("This flight's fuel among that of similar flights", rows, MEASURE),
    createTable("Similar flights", columns, flights),
  ];
}
