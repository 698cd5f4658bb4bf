// Asks for the board every two seconds, and draws it. Whatever comes from the cluster is only ever
// put in text nodes.

/**
 * @typedef {"ok" | "warning" | "failed" | "unknown" | "skipped"} Verdict
 * @typedef {{requests: number, errors: number}} Period
 * @typedef {{name: string, result: Verdict, message: string | null}} Check
 * @typedef {{name: string, verdict: Verdict, text: string}} Hop
 *
 * @typedef {object} Path
 * @property {string} path
 * @property {string[]} entrances
 * @property {string} guard
 * @property {string} mayPass
 * @property {string | null} owner
 * @property {string[]} backends
 *
 * @typedef {object} Hostname
 * @property {string} name
 * @property {string | null} tunnel
 * @property {string[]} objects
 * @property {Hop[]} hops
 * @property {number | null} triedSecondsAgo
 * @property {boolean} isPublicWithNoGuard
 * @property {Path[]} paths
 * @property {Period[] | null} traffic
 *
 * @typedef {object} Board
 * @property {number | null} secondsOld
 * @property {Check | null} cause
 * @property {number} checks
 * @property {Check[]} findings
 * @property {number} findingCount
 * @property {{phase: string, waitingFor: string} | null} handoff
 * @property {Record<string, number>} counts
 * @property {Period[] | null} traffic
 * @property {number} matching
 * @property {Hostname[]} hostnames
 */

const POLL_MILLISECONDS = 2000;
const PAGE_SIZE = 100;
/** An examination takes at most 15 s, so a board that is older than this is not being kept up. */
const STALE_SECONDS = 30;
const SVG = "http://www.w3.org/2000/svg";

/** @type {[string, (path: Path) => string][]} */
const PATH_COLUMNS = [
  ["Path", (path) => path.path],
  ["Entrances", (path) => path.entrances.join(", ")],
  ["Guard", (path) => path.guard],
  ["Who may pass", (path) => path.mayPass],
  ["Owner", (path) => path.owner ?? "–"],
  ["Backends", (path) => path.backends.join(", ") || "–"],
];

const filter = /** @type {HTMLFormElement} */ (byId("filter"));
let limit = PAGE_SIZE;
let lastRequest = 0;
/**
 * A row keeps its element, so that it keeps the focus and stays open.
 * @type {Map<string, HTMLDetailsElement>}
 */
let rows = new Map();
/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves alone what has not changed, so that selected text stays selected and a screen reader quiet.
 * @param {Element} parent
 * @param {(Node | string)[]} children
 */
function fill(parent, ...children) {
  const draft = element("div", "", ...children);
  if (drawn.get(parent) !== draft.innerHTML) {
    drawn.set(parent, draft.innerHTML);
    parent.replaceChildren(...draft.childNodes);
  }
}

/**
 * @param {Verdict} verdict
 * @param {string} label
 */
function chip(verdict, label) {
  const made = element("span", `chip ${verdict}`, label);
  made.setAttribute("role", "img");
  made.setAttribute("aria-label", `${label}: ${verdict}`);
  return made;
}

/**
 * @param {number} count
 * @param {string} thing
 */
function counted(count, thing) {
  return `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
}

/** @param {Period[]} periods */
function describeTraffic(periods) {
  const requests = periods.reduce((sum, period) => sum + period.requests, 0);
  const errors = periods.reduce((sum, period) => sum + period.errors, 0);
  return `${counted(requests, "request")}, ${counted(errors, "server error")}`;
}

/**
 * One bar for each period, with its errors at the foot.
 * @param {Period[]} periods
 */
function chart(periods) {
  const highest = Math.max(1, ...periods.map((period) => period.requests));
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", `0 0 ${periods.length} ${highest}`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", describeTraffic(periods));
  for (const kind of /** @type {const} */ (["requests", "errors"])) {
    const bars = periods.map(
      (period, place) => `M${place} ${highest}v-${period[kind]}h.8V${highest}z`,
    );
    const outline = document.createElementNS(SVG, "path");
    outline.setAttribute("class", kind);
    outline.setAttribute("d", bars.join(""));
    picture.append(outline);
  }
  return picture;
}

/** @param {Board} board */
function drawVerdict(board) {
  const has = (/** @type {Verdict} */ result) =>
    board.findings.some((finding) => finding.result === result);
  let verdict = chip("ok", "Nothing is wrong");
  if (board.cause) {
    verdict = chip("failed", `Broken at ${board.cause.name}`);
  } else if (has("warning")) {
    verdict = chip("warning", "Serving, with warnings");
  } else if (has("unknown")) {
    verdict = chip("unknown", "Nothing is wrong in what could be tried");
  }
  fill(byId("verdict"), verdict);
  document.title = board.cause ? "✕ edgepod" : "edgepod";
}

/** @param {Board} board */
function drawFindings(board) {
  const items = board.findings.map(({ result, name, message }) =>
    element("li", "", chip(result, name), " ", message ?? ""),
  );
  const leftOut = board.findingCount - items.length;
  if (leftOut > 0) {
    items.push(element("li", "quiet", `And ${leftOut} more.`));
  }
  if (items.length === 0) {
    items.push(element("li", "quiet", `All ${board.checks} checks pass.`));
  }
  fill(byId("findings"), ...items);
}

/** @param {Board} board */
function drawTraffic({ traffic, handoff }) {
  const unknown = "The traffic is unknown, since no pod could be asked.";
  fill(byId("totals"), traffic ? describeTraffic(traffic) : unknown);
  fill(byId("traffic"), traffic ? chart(traffic) : "");
  const wait = handoff?.waitingFor ? `, waiting for ${handoff.waitingFor}` : "";
  fill(byId("handoff"), `Hand-off: ${handoff?.phase ?? "unknown"}${wait}`);
}

/** @param {Path[]} paths */
function pathTable(paths) {
  const titles = PATH_COLUMNS.map(([title]) => element("th", "", title));
  const body = element("tbody", "");
  for (const path of paths) {
    const line = body.insertRow();
    for (const [title, read] of PATH_COLUMNS) {
      const cell = line.insertCell();
      cell.dataset.title = title;
      cell.append(read(path));
    }
  }
  const head = element("thead", "", element("tr", "", ...titles));
  return element("table", "", head, body);
}

/**
 * @param {HTMLDetailsElement} row
 * @param {Hostname} hostname
 */
function drawRow(row, hostname) {
  const [summary, more] = row.children;
  const hops = hostname.hops.map((hop) => chip(hop.verdict, hop.name));
  const isOpen = hostname.isPublicWithNoGuard;
  fill(
    summary,
    element("b", "name", hostname.name),
    element("span", "hops", ...hops),
    element("span", "", isOpen ? chip("warning", "public, no guard") : ""),
    element("span", "", hostname.traffic ? chart(hostname.traffic) : ""),
  );
  if (!row.open) {
    return;
  }
  const evidence = hostname.hops.map((hop) =>
    element("li", "", chip(hop.verdict, hop.name), " ", hop.text),
  );
  const seconds = hostname.triedSecondsAgo;
  const facts = [
    hostname.objects.join(", "),
    seconds === null ? "not tried yet" : `tried ${seconds} s ago`,
    hostname.traffic ? describeTraffic(hostname.traffic) : "no traffic counted",
  ];
  fill(
    more,
    element("p", "quiet", facts.join(" · ")),
    element("ul", "", ...evidence),
    hostname.paths.length > 0 ? pathTable(hostname.paths) : "",
  );
}

/** @param {Board} board */
function drawHostnames(board) {
  const list = byId("hostnames");
  const focused = document.activeElement;
  const previous = rows;
  rows = new Map();
  for (const hostname of board.hostnames) {
    let key = `${hostname.name} ${hostname.tunnel}`;
    if (hostname.tunnel === null) {
      key += hostname.objects.join();
    }
    const row =
      previous.get(key) ??
      element("details", "", element("summary", ""), element("div", "more"));
    row.ontoggle = () => drawRow(row, hostname);
    drawRow(row, hostname);
    rows.set(key, row);
  }

  const wanted = [...rows.values()];
  const isInPlace = wanted.every((row, place) => list.children[place] === row);
  if (!isInPlace || list.children.length !== wanted.length) {
    list.replaceChildren(...wanted);
    if (focused instanceof HTMLElement && list.contains(focused)) {
      focused.focus({ preventScroll: true });
    }
  }

  for (const [show, count] of Object.entries(board.counts)) {
    fill(byId(`count-${show}`), count.toLocaleString("en"));
  }
  const shown = `${wanted.length} of ${counted(board.matching, "hostname")}`;
  fill(byId("shown"), board.matching === 0 ? "There is none." : shown);
  byId("more").hidden = wanted.length >= board.matching;
}

/** @param {Board} board */
function draw(board) {
  if (board.secondsOld === null) {
    return;
  }
  const isStale = board.secondsOld > STALE_SECONDS;
  document.body.classList.toggle("stale", isStale);
  fill(byId("age"), `Examined ${board.secondsOld} s ago`);
  if (isStale) {
    fill(byId("verdict"), chip("unknown", "Examining again"));
    return;
  }
  drawVerdict(board);
  drawFindings(board);
  drawTraffic(board);
  drawHostnames(board);
}

function drawOutage() {
  document.body.classList.add("stale");
  const label = "No answer from edgepod dashboard, so this page is old";
  fill(byId("verdict"), chip("unknown", label));
  fill(byId("age"), "");
}

async function refresh() {
  const request = ++lastRequest;
  const query = new URLSearchParams({ limit: String(limit) });
  for (const [name, value] of new FormData(filter)) {
    query.set(name, String(value));
  }
  /** @type {Board | null} */
  const board = await fetch(`board?${query}`)
    .then((response) => response.json())
    .catch(() => null);
  // The answer to an older filter may come last.
  if (request !== lastRequest) {
    return;
  }
  if (board) {
    draw(board);
  } else {
    drawOutage();
  }
}

async function poll() {
  if (!document.hidden) {
    await refresh();
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

filter.addEventListener("submit", (event) => event.preventDefault());
filter.addEventListener("input", () => {
  limit = PAGE_SIZE;
  refresh();
});
byId("more").addEventListener("click", () => {
  limit += PAGE_SIZE;
  refresh();
});
poll();
