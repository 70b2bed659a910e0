// The pieces that pages are made of. Strings only ever become text nodes, so users' text stays text.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const number = (value, digits = 0) =>
  value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits });
const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
export function compact(value, digits) {
  const power = Math.abs(value) >= 1e4 ? Math.min(Math.floor(Math.log10(Math.abs(value)) / 3), PREFIXES.length - 1) : 0;
  return power ? number(value / 1000 ** power, 1) + PREFIXES[power] : number(value, digits);
}
export const percent = (share) => (share == null || Number.isNaN(share) ? "–" : `${Math.round(100 * share)}%`);
export const size = (mb) => (mb >= 1024 ? `${number(mb / 1024, 1)} GB` : `${number(mb)} MB`);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const moment = (time) => new Date(time * 1000).toLocaleString("sv");

export function duration(seconds) {
  const [unit, scale] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / scale)} ${unit}`;
}

export function ago(time) {
  if (!time) return "";
  return h("time", { title: moment(time) }, `${duration(Math.max(Date.now() / 1000 - time, 0))} ago`);
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const link = (page, id, query) =>
  id && h("a", { href: address(`#/${page}/${encodeURIComponent(id)}`, query) }, id);

const TONES = {
  good: "ok healthy working running done completed finished",
  bad: "critical failing failed stopped",
  warn: "warning unhealthy held lost down",
  info: "starting stopping waiting queued idle submitting queuing accepted preparing finishing",
};

export function badge(state) {
  const word = state.toLowerCase();
  const tone = Object.keys(TONES).find((each) => TONES[each].split(" ").includes(word)) ?? "";
  return h("span", { class: `badge ${tone}` }, word);
}

export const card = (title, ...content) => h("section", { class: "card" }, title && h("h2", {}, title), content);
export const nothing = (text) => h("p", { class: "nothing" }, text);

// A column is [heading, a function of the row, classes]. "minor" ones are left out on a phone.
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return nothing(whenEmpty);
  const head = columns.map(([heading, , kind]) => h("th", { class: kind, scope: "col" }, heading));
  const body = rows.map((row) => h("tr", {}, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl", {}, known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

// A tile is [label, value, remark, address].
export const tiles = (all) =>
  h("div", { class: "tiles" }, all.filter(Boolean).map(([label, value, remark, href]) =>
    h(href ? "a" : "div", { class: "tile", href }, h("span", {}, label), h("strong", {}, value), h("small", {}, remark))));

export const timeline = (steps) =>
  h("ol", { class: "timeline" }, steps.map((step, index) =>
    h("li", {}, h("span", {}, sentence(step.text)),
      h("small", {}, moment(step.time), index > 0 && ` · ${duration(step.time - steps[index - 1].time)} later`))));

export const log = (text, whenEmpty) =>
  text ? h("pre", { tabindex: 0, "data-key": "log", "aria-label": "Log" }, text) : nothing(whenEmpty);

export const meter = (part, whole) =>
  whole > 0 && h("span", { class: "meter" }, h("meter", { value: part, max: whole, "aria-hidden": true }), percent(part / whole));
