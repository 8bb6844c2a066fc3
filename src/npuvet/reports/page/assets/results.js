// The list of results: its search, filters and pages. Only the rows of one page are elements.

const PAGE_SIZE = 100;
const FIELDS = {
  cause: "cause",
  fault: "known fault",
  where: "where",
  how: "how",
  diagnosis: "diagnosis",
  observed: "observed",
  strain: "worst error",
  rounding: "rounding",
  reference: "reference",
  warnings: "warnings",
  board: "board",
  passes_on: "but it passes on",
  incidents: "meanwhile",
  before: "in the old run",
};
const SEARCHED = [...Object.keys(FIELDS), "log"];
const SETTLED = ["pass", "skip"]; // verdicts that nobody needs to repeat

const byId = (id) => document.getElementById(id);
const search = byId("search");
const selects = new Map();
let lowered = null;
let matching = [];
let start = 0;

function facet(name, row) {
  return data.texts[data.facets[name]?.[row] ?? 0];
}

function detail(name, row) {
  return data.texts[data.details[row][name] ?? 0];
}

function addSelect(name, column) {
  const counts = new Map();
  for (const text of column) counts.set(text, (counts.get(text) ?? 0) + 1);
  counts.delete(0);
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const options = [...counts]
    .sort(([a], [b]) => order(data.texts[a], data.texts[b]))
    .map(([text, count]) => html("option", { value: text }, `${data.texts[text]} (${counted(count)})`));
  const select = html("select", { id: `filter-${name}` }, html("option", { value: "" }, "all"));
  for (const option of options) select.append(option);
  select.addEventListener("change", filter);
  selects.set(name, select);
  byId("clear").before(html("label", {}, name[0].toUpperCase() + name.slice(1), select));
}

// A test of whether a row has the word. A text that many rows share is searched once.
function having(word) {
  lowered ??= {
    cases: data.cases.map((text) => text.toLowerCase()),
    texts: data.texts.map((text) => text.toLowerCase()),
  };
  const found = lowered.texts.map((text) => text.includes(word));
  return (row) => {
    const details = data.details[row];
    return lowered.cases[row].includes(word) || (details && SEARCHED.some((key) => found[details[key] ?? 0]));
  };
}

function filter() {
  const tests = [...selects]
    .filter(([, select]) => select.value)
    .map(([name, select]) => {
      const [column, wanted] = [data.facets[name], Number(select.value)];
      return (row) => column[row] === wanted;
    });
  tests.push(...search.value.toLowerCase().split(/\s+/).filter(Boolean).map(having));
  matching = [...data.cases.keys()].filter((row) => tests.every((test) => test(row)));
  showPage(0);
}

function showPage(from) {
  if (from < 0 || (from > 0 && from >= matching.length)) return;
  start = from;
  const shown = matching.slice(start, start + PAGE_SIZE);
  const rows = shown.map(resultRow);
  if (matching.length === 1) rows[0].open = true;
  byId("rows").replaceChildren(...rows);
  const range = matching.length > PAGE_SIZE ? `${counted(start + 1)} to ${counted(start + shown.length)} of ` : "";
  const among = matching.length < data.cases.length ? `, filtered from ${counted(data.cases.length)}` : "";
  const noun = matching.length === 1 ? "result" : "results";
  byId("count").textContent = `${range}${counted(matching.length)} ${noun}${among}`;
  // Not `disabled`, which would take the keyboard's focus away on the last page.
  byId("previous").setAttribute("aria-disabled", start === 0);
  byId("next").setAttribute("aria-disabled", start + PAGE_SIZE >= matching.length);
}

function badge(verdict) {
  return html("span", { class: "badge", "data-tone": verdict }, verdict);
}

function resultRow(row) {
  const was = detail("was", row);
  const gist = [facet("change", row), (detail("cause", row) || detail("diagnosis", row)).split("\n")[0]];
  const summary = html(
    "summary",
    {},
    html("span", { class: "verdicts" }, was ? [badge(was), " → "] : [], badge(facet("verdict", row))),
    html("code", {}, data.cases[row]),
    html("span", { class: "gist" }, gist.filter(Boolean).join(": ")),
  );
  const element = html("details", { class: "result" }, summary);
  element.addEventListener("toggle", () => element.append(resultBody(row)), { once: true });
  return element;
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function resultBody(row) {
  const pairs = Object.entries(FIELDS).map(([key, name]) => [name, detail(key, row)]);
  pairs.push(["group", facet("group", row)]);
  const log = detail("log", row);
  if (log) pairs.push(["driver log", html("pre", { tabindex: 0 }, log)]);
  if (data.repeat && !SETTLED.includes(facet("verdict", row))) {
    const board = /^ssh:/i.test(detail("board", row)) ? ` --on ${shellWord(detail("board", row))}` : "";
    pairs.push(["repeat", html("code", {}, `npuvet ops ${shellWord(data.cases[row])} ${data.repeat}${board}`)]);
  }
  const entries = pairs
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  const heat = data.details[row].heat;
  const facts = entries.length ? html("dl", {}, entries) : html("p", { class: "hint" }, "Nothing more was recorded.");
  return html("div", { class: "body" }, facts, heat && heatMaps(heat));
}

// Sets each filter to the text that `wanted` has for it, and clears the others.
function choose(wanted, words = "") {
  search.value = words;
  for (const [name, select] of selects) {
    const option = [...select.options].find(({ value }) => value && data.texts[value] === wanted[name]);
    select.value = option?.value ?? "";
  }
  filter();
}

function jumpTo(wanted, words) {
  choose(wanted, words);
  byId("results-title").focus({ preventScroll: true });
  byId("results").scrollIntoView();
}

// Arrow keys move through the matrix, so that it is one stop for Tab and not hundreds.
function addArrowKeys(table) {
  const buttons = [...table.querySelectorAll("button")];
  buttons.forEach((button, index) => (button.tabIndex = index ? -1 : 0));
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  table.addEventListener("keydown", (event) => {
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = moves[event.key];
    const { cellIndex, parentElement: row } = event.target.closest("td");
    let next;
    if (across) {
      next = buttons[buttons.indexOf(event.target) + across];
    } else {
      const other = table.rows[row.rowIndex + down];
      next = other?.cells[cellIndex].querySelector("button") ?? other?.querySelector("button");
    }
    if (!next) return;
    for (const button of buttons) button.tabIndex = button === next ? 0 : -1;
    next.focus();
  });
}

function addChart(place) {
  const layers = data.layers[place.dataset.layers];
  if (!layers.length) return;
  const showOp = ({ index, op }) => jumpTo({ model: place.dataset.model, op }, `/${index}/`);
  const draw = () => place.replaceChildren(layerChart(layers, showOp));
  const card = place.closest("details");
  if (card.open) draw();
  else card.addEventListener("toggle", draw, { once: true });
}

for (const [name, column] of Object.entries(data.facets)) addSelect(name, column);
for (const table of document.querySelectorAll(".matrix")) addArrowKeys(table);
for (const place of document.querySelectorAll("[data-layers]")) addChart(place);
for (const place of document.querySelectorAll("[data-heat]")) {
  const heat = data.heats[place.dataset.heat];
  if (heat) place.append(heatMaps(heat));
}

search.addEventListener("input", filter);
byId("clear").addEventListener("click", () => choose({}));
byId("previous").addEventListener("click", () => showPage(start - PAGE_SIZE));
byId("next").addEventListener("click", () => showPage(start + PAGE_SIZE));
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-filter]");
  if (button) jumpTo(button.dataset);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === search) return;
  event.preventDefault();
  search.focus();
});
filter();
