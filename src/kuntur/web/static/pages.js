// Each page is a function of the API, its id and its query. It returns a title and content.

import { chart } from "./chart.js";
import { LISTS } from "./lists.js";
import {
  address, ago, badge, card, duration, facts, h, link, log, meter, moment, nothing, number, percent, sentence, size,
  table, tiles, timeline,
} from "./parts.js";

const PAGE_SIZE = 50, FIRST_CONCERNS = 5;
const here = (changes) => {
  const [path, query] = location.hash.split("?");
  return address(path || "#/", { ...Object.fromEntries(new URLSearchParams(query)), ...changes });
};
const heading = (title, ...more) => h("div", { class: "heading" }, h("h1", {}, title), more);
const columns = (...cards) => h("div", { class: "columns" }, cards);
const rowsOf = (name, page) => table(LISTS[name].columns, page.rows, `No ${LISTS[name].title.toLowerCase()} to show.`);
const more = (href, text) => h("a", { class: "more", href }, text);

// Choices are by their values; that of the default is "".
const chooser = (key, chosen = "", choices) =>
  h("div", { class: "chooser", role: "group", "aria-label": key }, Object.entries(choices).map(([value, label]) =>
    h("a", { href: here({ [key]: value, offset: "" }), "aria-current": value === chosen && "true" }, label)));

function charts(series, span, wanted) {
  const v = series.values;
  const all = {
    demand: () => chart("Demand", series, [["jobs waiting", v.waiting_jobs, "amber"], ["running", v.running_jobs, "green"]]),
    pilots: () => chart("Pilots", series,
      [["running", v.running_pilots, "green"], ["queued", v.queued_pilots, "blue"], ["more wanted", v.wanted_pilots, "amber"]]),
    cores: () => chart("Cores", series, [["used", v.used_cores, "green"], ["idle", v.idle_cores, "amber"]], true),
    gateway: () => chart("Gateway jobs", series, [["running", v.gateway_running, "green"], ["waiting", v.gateway_waiting, "blue"]]),
  };
  const shown = wanted.filter(Boolean);
  return shown.length > 0 && [
    h("div", { class: "heading" }, h("h2", {}, "Over time"),
      chooser("span", span, { "": "Hour", day: "Day", week: "Week", month: "Month" })),
    h("div", { class: "charts" }, shown.map((name) => all[name]())),
  ];
}

function attention({ concerns, concern_count: count }, showAll) {
  if (!count) return h("section", { class: "card calm" }, h("h1", {}, "Nothing needs attention"));
  const shown = showAll ? concerns : concerns.slice(0, FIRST_CONCERNS);
  return h("section", { class: "card attention" },
    h("h1", {}, count === 1 ? "1 thing needs attention" : `${number(count)} things need attention`),
    h("ul", {}, shown.map((each) => h("li", {}, h("a", { href: `#/${each.page}`, class: "row" },
      badge(each.severity), h("strong", {}, sentence(each.title)), h("span", {}, each.detail))))),
    concerns.length > shown.length && more(here({ all: "yes" }), `Show ${concerns.length - shown.length} more`));
}

async function overview(get, _, query, whole) {
  const series = await get("api/history", { span: query.span });
  const { load, entry_states: states } = whole, has = (page) => whole.pages.includes(page);
  const cores = load.used_cores + load.idle_cores, entries = Object.values(states).reduce((a, b) => a + b, 0);
  const trouble = ["failing", "down"].filter((state) => states[state]).map((state) => `${states[state]} ${state}`);
  return ["Overview",
    attention(whole, query.all),
    tiles([
      has("jobs") && ["Jobs waiting", number(load.waiting_jobs), `${number(whole.held_jobs)} held`, "#/jobs?state=idle"],
      has("jobs") && ["Jobs running", number(load.running_jobs), `on ${number(load.used_cores)} cores`, "#/jobs?state=running"],
      has("entries") && ["Pilots running", number(load.running_pilots), `${number(load.queued_pilots)} queued`, has("pilots") && "#/pilots?state=running"],
      has("jobs") && ["Cores in use", percent(load.used_cores / cores), `${number(load.idle_cores)} of ${number(cores)} idle`],
      has("entries") && ["Entries", number(entries), trouble.join(", ") || "none failing", "#/entries"],
      has("gateway") && ["Gateway jobs", number(load.gateway_running), `${number(load.gateway_waiting)} more unfinished`, "#/gateway"],
    ]),
    charts(series, query.span, [has("jobs") && "demand", has("entries") && "pilots", has("jobs") && "cores", has("gateway") && "gateway"]),
    entries > 0 && card("Busiest entries", rowsOf("entries", { rows: whole.busiest }), more("#/entries", "All entries")),
  ];
}

const list = (name) => async (get, _, { q, state, entry, offset: given }) => {
  const { title, api, states, hint, all = "all" } = LISTS[name], offset = Number(given ?? 0);
  const page = await get(api, { q, state, entry, offset });
  const choices = Object.fromEntries([["", all], ...states.map((each) => [each, each])].map(([key, label]) => [key, sentence(label)]));
  const oninput = (event) => location.replace(here({ q: event.target.value, offset: "" }));
  return [title,
    heading(entry ? `${title} at ${entry}` : title,
      h("input", { type: "search", value: q, placeholder: hint, "aria-label": `Filter by ${hint}`, maxlength: 200, "data-key": "filter", "data-keep": "", oninput }),
      chooser("state", state, choices)),
    card(null, rowsOf(name, page), (offset > 0 || page.more) && h("div", { class: "pager" },
      offset > 0 && h("a", { href: here({ offset: Math.max(offset - PAGE_SIZE, 0) }), "data-key": "previous" }, "Previous"),
      h("span", {}, `${number(offset + 1)} to ${number(offset + page.rows.length)}`),
      page.more && h("a", { href: here({ offset: offset + PAGE_SIZE }), "data-key": "next" }, "Next"))),
  ];
};

async function entry(get, name, { span }, whole) {
  const [{ entry: row, settings, barred }, series, pilots] = await Promise.all([
    get(`api/entries/${encodeURIComponent(name)}`), get("api/history", { span, entry: name }), get("api/pilots", { entry: name, limit: 15 }),
  ]);
  const { load } = row, cores = load.used_cores + load.idle_cores, failures = Object.entries(row.failures).filter(([, n]) => n);
  return [name,
    heading(name, badge(row.state)),
    row.note && card(null, h("p", { class: "answer" }, sentence(row.note))),
    tiles([
      ["Pilots running", number(load.running_pilots), settings.max_pilots != null && `of at most ${number(settings.max_pilots)}`],
      ["Queued", number(load.queued_pilots), `${number(load.wanted_pilots)} more wanted`],
      whole.pages.includes("jobs") && ["Cores in use", percent(load.used_cores / cores), `${number(load.idle_cores)} of ${number(cores)} idle`],
      ["Failures", number(failures.reduce((sum, [, n]) => sum + n, 0)), failures.map(([kind, n]) => `${number(n)} ${kind}`).join(", ")],
    ]),
    charts(series, span, ["pilots", whole.pages.includes("jobs") && "cores"]),
    barred.length > 0 && card("Barred nodes",
      table([["Node", (bar) => bar.host], ["Until", (bar) => moment(bar.until)], ["Why", (bar) => bar.reason, "text"]], barred)),
    row.kind && card("Newest pilots", rowsOf("pilots", pilots), pilots.more && more(address("#/pilots", { entry: name }), "All its pilots")),
    row.kind && card("A pilot here", facts({
      Kind: row.kind, Cores: settings.cpus, Memory: settings.memory && size(settings.memory), GPUs: settings.gpus || "",
      "Wall time": settings.walltime && duration(settings.walltime),
      ...Object.fromEntries(Object.entries(settings.attrs ?? {}).map(([key, value]) => [key, String(value)])),
    })),
  ];
}

async function pilot(get, id, _, whole) {
  const { pilot: row, timeline: steps, log: text } = await get(`api/pilots/${encodeURIComponent(id)}`);
  return [`Pilot ${id}`,
    heading(`Pilot ${id}`, badge(row.phase)),
    row.reason && card(null, h("p", { class: "answer" }, sentence(row.reason))),
    columns(card("Timeline", timeline(steps)), card("Facts", facts({
      Entry: link("entries", row.entry), VO: row.vo, Group: row.group, Node: row.host, Cores: row.cpus || "",
      "Jobs ended": row.jobs, "Core-hours used": number(row.used_core_hours, 2), Wasted: number(row.wasted_core_hours, 2),
    }), row.phase === "running" && whole.pages.includes("jobs") && more(address("#/jobs", { q: `kuntur-${id}@` }), "Its running jobs"))),
    card("Log", log(text, "The pilot has sent no log.")),
  ];
}

async function job(get, id, { schedd }, whole) {
  const { job: row, why, timeline: steps, log: lines } = await get(`api/jobs/${encodeURIComponent(id)}`, { schedd });
  const verdict = (each) => ({ true: "yes", false: "no", null: "maybe" })[each.can_run];
  const entries = why.entries.toSorted((a, b) => (a.can_run === false) - (b.can_run === false));
  const pilotLink = (each) => (whole.pages.includes("pilots") ? link("pilots", each) : each);
  return [`Job ${row.id}`,
    heading(`Job ${row.id}`, badge(row.state)),
    card(["idle", "held"].includes(row.state) ? "Why it waits" : null, h("p", { class: "answer" }, sentence(why.reason))),
    columns(card("Timeline", timeline(steps)), card("Facts", facts({
      Name: row.name, Owner: row.owner, Schedd: row.schedd, Cores: row.cpus || "", Pilot: pilotLink(row.pilot),
    }))),
    entries.length > 0 && card("At each entry", table([
      ["Entry", (each) => link("entries", each.name)], ["Can run it", verdict], ["Why", (each) => each.reason, "text"],
      ["Next pilot", (each) => pilotLink(each.pilots[0]), "minor"],
    ], entries.slice(0, PAGE_SIZE)), entries.length > PAGE_SIZE && nothing(`And ${entries.length - PAGE_SIZE} more.`)),
    card("Log", log(lines.join("\n"), "This host's daemons have logged nothing of it.")),
  ];
}

async function gatewayJob(get, id) {
  const { job: row, resources: asked, timeline: steps } = await get(`api/gateway/jobs/${encodeURIComponent(id)}`);
  const remark = row.waits_for ? `it waits for ${row.waits_for}` : row.failure;
  return [`Gateway job ${id}`,
    heading(`Gateway job ${id}`, badge(row.status)),
    remark && card(null, h("p", { class: "answer" }, sentence(remark))),
    columns(card("Timeline", timeline(steps)), card("Facts", facts({
      Name: row.name, Client: row.client, VO: row.vo, Account: row.account, Door: row.door, Route: row.route, Queue: row.queue,
      "Batch id": row.batch_id, Cores: asked.cpus, Memory: asked.memory && size(asked.memory),
      "Wall time": asked.walltime && duration(asked.walltime), "Exit code": row.exit_code,
    }))),
  ];
}

async function accounting(get, _, { by = "", month = "" }) {
  const key = by || "vo", now = new Date();
  const monthsAgo = (n) => new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - n)).toISOString().slice(0, 7);
  const report = await get("api/accounting", { by: key, month: month === "all" ? "" : month || monthsAgo(0) });
  const groups = { "": "VO", user: "User", site: "Site", entry: "Entry", month: "Month" }, total = report.totals.allocations;
  const hours = (label, field, kind = "") => [label, (row) => number(row[field], 1), `number ${kind}`];
  const first = [[groups[by], (row) => row[key] || "(none)", "text"], ["Jobs", (row) => number(row.jobs), "number"], hours("Core-hours", "core_hours")];
  const work = [...first, hours(`${report.benchmark} hours`, "normalised_hours", "minor"),
    ["CPU efficiency", (row) => row.cpu_efficiency != null && meter(row.cpu_efficiency, 1), "minor"]];
  const phases = [...first, ...["validating", "idle", "draining", "working"].map((each) => hours(sentence(each), `${each}_core_hours`, "minor"))];
  const largest = (rows) => (key === "month" ? rows : rows.toSorted((a, b) => b.core_hours - a.core_hours)).slice(0, 200);
  return ["Accounting",
    heading("Accounting", chooser("month", month, { "": monthsAgo(0), [monthsAgo(1)]: monthsAgo(1), all: "All time" }), chooser("by", by, groups)),
    tiles([
      ["Core-hours", number(total.core_hours, 1), `of ${number(total.jobs)} allocations`],
      ["Normalised hours", number(total.normalised_hours, 1), report.benchmark],
      ["On unknown nodes", percent(total.unknown_strength_core_hours / total.core_hours), "of the core-hours"],
      ["Set aside", number(report.set_aside.records), "records"],
    ]),
    report.set_aside.records > 0 && card("Set aside",
      table([["Records", (row) => number(row.records), "number"], ["Why", (row) => row.reason, "text"]], report.set_aside.reasons.slice(0, 20))),
    card("The site's allocations", table(work, largest(report.allocations), "None in this period.")),
    report.payloads.length > 0 && card("Jobs inside pilots", table(work, largest(report.payloads))),
    report.pilots.length > 0 && card("Pilots' core-hours", table(phases, largest(report.pilots))),
  ];
}

const probeRows = (rows) => table([
  ["Probe", (row) => link("probes", row.name)], ["State", (row) => badge(row.status)], ["Summary", (row) => row.summary, "text"],
  ["Since", (row) => ago(row.since), "minor"], ["Last run", (row) => ago(row.last?.started), "minor"],
], rows, "No probes to show.");

async function probe(get, name) {
  const { probe: row, runs } = await get(`api/probes/${encodeURIComponent(name)}`);
  const plots = (row.last?.performance ?? []).slice(0, 6).map(({ label, unit }) => {
    const seen = runs.toReversed().map((run) => [run.started, run.performance.find((each) => each.label === label)]).filter(([, each]) => each);
    const times = seen.map(([time]) => time), until = Date.now() / 1000, since = Math.min(times[0], until - 600);
    return chart(label, { since, until, step: Infinity, times }, [[unit, seen.map(([, each]) => each.value), "blue"]]);
  });
  return [name,
    heading(name, badge(row.status)),
    card(null, h("p", { class: "answer" }, row.summary), facts({ Schedule: row.schedule, "Next run": moment(row.due), Since: ago(row.since) })),
    plots.length > 0 && h("div", { class: "charts" }, plots),
    row.last?.details && card("Details", log(row.last.details)),
    card("Runs", table([
      ["Started", (run) => moment(run.started)], ["State", (run) => badge(run.status)],
      ["Took", (run) => `${number(run.seconds, 1)} s`, "number minor"], ["Summary", (run) => run.summary, "text"],
    ], runs, "It has yet to run.")),
  ];
}

const services = async (get) => ["Services", heading("Services"), card(null, table([
  ["Name", (row) => (row.has_log ? link("services", row.name) : row.name)],
  ["State", (row) => badge(row.state)], ["Process", (row) => row.pid, "number minor"], ["Note", (row) => row.note, "text"],
], await get("api/services")))];

const serviceLog = async (get, name) =>
  [name, heading(`The log of ${name}`), card(null, log((await get(`api/logs/${encodeURIComponent(name)}`)).join("\n"), "It is empty."))];

async function search(get, _, { q = "" }, whole) {
  const names = Object.keys(LISTS).filter((name) => whole.pages.includes(name));
  const answers = await Promise.allSettled(names.map((name) => get(LISTS[name].api, { q, limit: 10 })));
  const probes = (await get("api/probes")).filter((row) => row.name.toLowerCase().includes(q.toLowerCase()));
  const found = answers.map(({ value, reason }, n) =>
    reason ? card(LISTS[names[n]].title, nothing(reason.message))
      : value.rows.length > 0 && card(LISTS[names[n]].title, rowsOf(names[n], value), value.more && more(address(`#/${names[n]}`, { q }), "More")));
  found.push(probes.length > 0 && card("Probes", probeRows(probes)));
  return ["Search", heading(`Search for “${q}”`), found.some(Boolean) ? found : card(null, nothing("Nothing has that in its name."))];
}

// By name: the page of all, and the page of one.
export const PAGES = {
  "": [overview],
  entries: [list("entries"), entry],
  pilots: [list("pilots"), pilot],
  jobs: [list("jobs"), job],
  gateway: [list("gateway"), gatewayJob],
  accounting: [accounting],
  probes: [async (get) => ["Probes", heading("Probes"), card(null, probeRows(await get("api/probes")))], probe],
  services: [services, serviceLog],
  search: [search],
};
