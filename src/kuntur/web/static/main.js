// Logging in, finding the page, keeping it up to date, and the keys.

import { PAGES } from "./pages.js";
import { address, card, h, moment, sentence } from "./parts.js";

const REFRESH = 3000;
const byId = (id) => document.getElementById(id);
const main = byId("main");
let turn = 0, timer, shown;

// The token is not a cookie, for a browser would send that to every other port of this host too.
async function get(path, query) {
  const reply = await fetch(address(path, query), { headers: { Authorization: `Bearer ${localStorage.token}` } });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error), { status: reply.status });
  return body;
}

function logIn(complaint) {
  localStorage.removeItem("token");
  for (const id of ["search", "footer", "trouble"]) byId(id).hidden = true;
  byId("pages").replaceChildren();
  const field = h("input", { id: "token", type: "password", autocomplete: "current-password", required: "", pattern: "\\s*[\\w\\-]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    localStorage.token = field.value.trim();
    refresh();
  };
  shown = null;
  main.replaceChildren(h("form", { class: "card login", onsubmit },
    h("h1", {}, "Log in"),
    h("p", {}, "On the host, ", h("code", {}, "kuntur web"), " prints a link that logs you in. Or paste its token here."),
    h("label", { for: "token" }, "Token"), field,
    complaint && h("p", { role: "alert" }, complaint),
    h("button", {}, "Log in")));
  field.focus();
}

// The new content takes over the focus, the text being typed and the places scrolled to.
function replace(parent, content) {
  const keyOf = (element) => element.dataset?.key ?? `${element.tagName} ${element.getAttribute("href")} ${element.textContent}`;
  const fresh = h("div", {}, content), active = parent.contains(document.activeElement) && document.activeElement;
  if (fresh.innerHTML === parent.innerHTML) return;
  const scrolled = [...parent.querySelectorAll("pre, .scroll")].map((box) =>
    [box.scrollLeft, box.scrollTop + box.clientHeight < box.scrollHeight - 5 ? box.scrollTop : Infinity]);
  const typed = active?.dataset?.keep === "" && [active.value, active.selectionStart, active.selectionEnd];
  parent.replaceChildren(...fresh.childNodes);
  parent.querySelectorAll("pre, .scroll").forEach((box, n) => box.scrollTo(scrolled[n]?.[0] ?? 0, Math.min(scrolled[n]?.[1] ?? Infinity, box.scrollHeight)));
  const heir = active && [...parent.querySelectorAll("a, input, [tabindex]")].find((each) => keyOf(each) === keyOf(active));
  if (heir) heir.focus({ preventScroll: true });
  if (heir && typed) {
    heir.value = typed[0];
    heir.setSelectionRange(typed[1], typed[2]);
  }
}

function frame(whole, name) {
  byId("host").textContent = whole.host;
  byId("search").hidden = byId("footer").hidden = false;
  byId("updated").textContent = `As of ${moment(whole.taken).slice(11)}`;
  replace(byId("pages"), ["", ...whole.pages].map((page) =>
    h("a", { href: `#/${page}`, "aria-current": page === name && "page" }, sentence(page || "overview"),
      !page && whole.concern_count > 0 && h("span", { class: "count" }, whole.concern_count))));
}

async function content(name, id, query, whole) {
  try {
    const page = Object.hasOwn(PAGES, name) && PAGES[name][id ? 1 : 0];
    if (!page) throw Object.assign(new Error("there is no such page"), { status: 404 });
    return await page(get, decodeURIComponent(id ?? ""), Object.fromEntries(new URLSearchParams(query)), whole);
  } catch (error) {
    if (!(error.status || error instanceof URIError) || error.status === 401) throw error;
    return ["Not shown", card(null, h("h1", {}, "This cannot be shown"), h("p", { class: "answer" }, sentence(error.message)))];
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn, given = /^#token=([\w-]+)$/.exec(location.hash);
  if (given) {
    localStorage.token = given[1];
    history.replaceState(null, "", "#/");
  }
  if (!localStorage.token) return logIn();
  const [path, query] = location.hash.slice(2).split("?"), [name, id] = path.split("/");
  const began = performance.now();
  try {
    const whole = await get("api/overview");
    const [title, ...parts] = await content(name, id, query, whole);
    if (mine !== turn) return;
    // It holds still for one who is selecting text, or reading a chart.
    const isHeld = String(getSelection()) || main.querySelector(".chart svg:hover, .chart svg:focus");
    if (shown !== location.hash || !isHeld) replace(main, parts);
    if (shown?.split("?")[0] !== location.hash.split("?")[0] && document.activeElement.form !== byId("search")) {
      main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    shown = main.dataset.page = location.hash;
    frame(whole, name);
    document.title = `${whole.concern_count ? `(${whole.concern_count}) ` : ""}${title} · Kuntur`;
    byId("trouble").hidden = true;
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 401) return logIn("That token is not this instance's.");
    byId("trouble").textContent = `${error.status ? sentence(error.message) : "Kuntur does not answer"}. This page is out of date; it keeps trying.`;
    byId("trouble").hidden = false;
  }
  // A page that is dear to make is made less often.
  if (!document.hidden) timer = setTimeout(refresh, Math.max(REFRESH, 10 * (performance.now() - began)));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...main.querySelectorAll("td:first-child a, a.row")], at = rows.indexOf(document.activeElement);
  if (event.target.matches("input")) {
    if (event.key === "Escape") main.focus();
    else if (event.key === "ArrowDown") rows[0]?.focus();
    else return;
  } else if (event.key === "/") byId("search").q.select();
  else if (event.key === "j") rows[Math.min(at + 1, rows.length - 1)]?.focus();
  else if (event.key === "k") rows[Math.max(at - 1, 0)]?.focus();
  else if (/^[1-8]$/.test(event.key)) byId("pages").children[event.key - 1]?.click();
  else return;
  event.preventDefault();
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = address("#/search", { q: event.target.q.value.trim() });
  main.focus();
});
byId("logout").addEventListener("click", () => {
  localStorage.removeItem("token");
  refresh();
});
addEventListener("keydown", onKey);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => !document.hidden && localStorage.token && refresh());
refresh();
