// Lines or stacked areas over time. The plot stretches to its box; its labels are HTML, and do not.

import { compact, h, moment, number, svg } from "./parts.js";

const WIDTH = 1000, HEIGHT = 100;

function ceiling(highest) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [2, 3, 4, 6, 8, 10].map((each) => each * scale).find((top) => top >= highest && top % 2 === 0);
}

// Runs of indices with no gap between their times.
function runs(times, step) {
  const found = [];
  times.forEach((time, index) => {
    if (!index || time - times[index - 1] > 2.5 * step) found.push([]);
    found.at(-1).push(index);
  });
  return found;
}

// A line is [label, values, colour class].
export function chart(title, { since, until, step, times }, lines, stacked = false) {
  const tops = [];
  for (const [, values] of lines) tops.push(values.map((value, index) => value + (stacked ? tops.at(-1)?.[index] ?? 0 : 0)));
  const floor = Math.min(0, ...tops.flat()), top = ceiling(Math.max(0, ...tops.flat()));
  const x = (time) => ((time - since) / (until - since)) * WIDTH;
  const y = (value) => HEIGHT - ((value - floor) / (top - floor)) * HEIGHT;
  const points = (run, values) =>
    run.length > 1 ? run.map((index) => `${x(times[index])},${y(values[index])}`)
      : [-2, 2].map((aside) => `${x(times[run[0]]) + aside},${y(values[run[0]])}`);
  const zero = times.map(() => 0);
  const shapes = lines.map(([, , colour], n) => runs(times, step).map((run) => {
    const above = points(run, tops[n]), below = points(run, stacked && n ? tops[n - 1] : zero);
    return svg("g", { class: colour },
      (stacked || !n) && svg("polygon", { points: [...above, ...below.reverse()].join(" "), class: stacked && "solid" }),
      svg("polyline", { points: above.join(" ") }));
  }));

  const figures = lines.map(() => h("b")), when = h("small");
  const cursor = svg("line", { y1: 0, y2: HEIGHT, class: "cursor" });
  let at;
  function point(index) {
    at = Math.max(0, Math.min(index ?? Infinity, times.length - 1));
    lines.forEach(([, values], n) => (figures[n].textContent = number(values[at], values[at] < 10 ? 1 : 0)));
    when.textContent = index == null || !times.length ? "" : moment(times[at]).slice(5, 16);
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, when.textContent ? x(times[at]) : -10);
  }
  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const time = since + ((event.clientX - box.left) / box.width) * (until - since);
    const distances = times.map((each) => Math.abs(each - time));
    point(distances.indexOf(Math.min(...distances)));
  }
  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) point(at + move);
  }
  point();
  const clock = (time) => (until - since > 2 * 86400 ? moment(time).slice(5, 10) : moment(time).slice(11, 16));
  return h("figure", { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), when),
    h("ul", {}, lines.map(([label, , colour], n) => h("li", { class: colour }, figures[n], ` ${label}`))),
    h("div", { class: "plot" },
      h("div", { class: "scale", "aria-hidden": true }, [top, (top + floor) / 2, floor].map((each) => h("span", {}, compact(each, 1)))),
      svg("svg", {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", tabindex: 0, "data-key": title,
        "aria-label": `${title} over time; the arrow keys read its values`,
        onpointermove, onkeydown, onpointerleave: () => point(), onblur: () => point(),
      }, [0, HEIGHT / 2, HEIGHT].map((level) => svg("line", { x1: 0, x2: WIDTH, y1: level, y2: level })), shapes, cursor),
      h("div", { class: "times", "aria-hidden": true }, [since, (since + until) / 2].map((time) => h("span", {}, clock(time))), h("span", {}, "now"))));
}
