// The tables of entries, pilots and jobs, which several pages show.

import { ago, badge, link, meter, number } from "./parts.js";

const cores = (load) => load.used_cores + load.idle_cores;

export const LISTS = {
  entries: {
    title: "Entries",
    api: "api/entries",
    states: ["failing", "down", "working", "waiting", "unused"],
    hint: "Name or kind",
    columns: [
      ["Entry", (row) => link("entries", row.name)],
      ["State", (row) => badge(row.state)],
      ["Kind", (row) => row.kind, "minor"],
      ["Wanted", (row) => number(row.load.wanted_pilots), "number minor"],
      ["Queued", (row) => number(row.load.queued_pilots), "number"],
      ["Running", (row) => number(row.load.running_pilots), "number"],
      ["Cores in use", (row) => meter(row.load.used_cores, cores(row.load)), "minor"],
      ["Note", (row) => row.note, "note minor"],
    ],
  },
  pilots: {
    title: "Pilots",
    api: "api/pilots",
    states: ["queued", "running", "done", "failed", "cancelled", "lost"],
    hint: "Id, entry, VO or node",
    columns: [
      ["Pilot", (row) => link("pilots", row.id)],
      ["State", (row) => badge(row.phase)],
      ["Entry", (row) => link("entries", row.entry)],
      ["Node", (row) => row.host, "minor"],
      ["Submitted", (row) => ago(row.submitted), "minor"],
      ["Jobs ended", (row) => number(row.jobs), "number minor"],
      ["Core-hours used", (row) => meter(row.used_core_hours, row.used_core_hours + row.wasted_core_hours), "minor"],
      ["Note", (row) => row.reason, "note minor"],
    ],
  },
  jobs: {
    title: "Jobs",
    api: "api/jobs",
    all: "in the queue",
    states: ["idle", "running", "held", "ended"],
    hint: "Id, owner, name or slot",
    columns: [
      ["Job", (row) => link("jobs", row.id, { schedd: row.schedd })],
      ["State", (row) => badge(row.state)],
      ["Name", (row) => row.name, "text"],
      ["Owner", (row) => row.owner, "minor"],
      ["Since", (row) => ago(row.since), "minor"],
      ["Cores", (row) => number(row.cpus || null), "number minor"],
      ["Note", (row) => row.note, "note minor"],
    ],
  },
  gateway: {
    title: "Gateway jobs",
    api: "api/gateway/jobs",
    states: ["unfinished", "running", "finished", "failed", "killed"],
    hint: "Id, client or account",
    columns: [
      ["Job", (row) => link("gateway", row.id)],
      ["State", (row) => badge(row.status)],
      ["Name", (row) => row.name, "text minor"],
      ["Account", (row) => row.account, "minor"],
      ["Queue", (row) => row.queue, "minor"],
      ["Accepted", (row) => ago(row.accepted), "minor"],
      ["Note", (row) => (row.waits_for ? `waits for ${row.waits_for}` : row.failure), "note minor"],
    ],
  },
};
