// Draws /v1/overview and one build. All that comes from the farm goes into the page as text nodes.
"use strict";

const REFRESH_MILLISECONDS = 3000;
const TYPING_MILLISECONDS = 250;
const HUES = 6;
const SHAPES = new Set(["svg", "line", "polyline", "circle", "rect", "text", "title"]);
// The path tells apart the farms behind one proxy.
const TOKEN_KEY = `croft token ${location.pathname}`;

const byId = (id) => document.getElementById(id);
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const referenceOf = (build) => `${build.name}@${build.build}`;
const hue = (number) => `hue-${number % HUES}`;

function make(tag, attributes, ...children) {
  const node = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) node.append(child);
  return node;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Texts

const rounded = (number) => String(Number(number.toPrecision(3)));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function sizeText(bytes) {
  const unit = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${rounded(bytes / 1000 ** unit)} ${["B", "kB", "MB", "GB", "TB"][unit]}`;
}

function durationText(seconds) {
  if (seconds === null) return "";
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${rounded(seconds * 1e6)} µs`;
  return seconds < 1 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds)} s`;
}

const timeText = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// Parts

const chip = (text, kind = "") => make("span", { class: `chip ${kind}`, title: text }, text);
const note = (text) => make("p", { class: "quiet" }, text);

const legend = (entries) =>
  make("div", { class: "legend" },
    entries.map(([text, kind]) => make("span", {}, make("i", { class: kind }), text)));

// A column is [heading, cell of a row, class].
function table(rows, columns, whenEmpty, classOf = () => "") {
  if (rows.length === 0) return note(whenEmpty);
  const headings = columns.map(([heading, , kind = ""]) => make("th", { class: kind }, heading));
  const cells = (row) => columns.map(([, cellOf, kind = ""]) => {
    const cell = cellOf(row);
    return make("td", { class: kind, title: typeof cell === "string" ? cell : "" }, cell);
  });
  return make("table", {}, make("thead", {}, make("tr", {}, headings)),
    make("tbody", {}, rows.map((row) => make("tr", { class: classOf(row) }, cells(row)))));
}

// The model and the build that are shown stand in the address, so a view can be linked to.
const view = () => new URLSearchParams(location.hash.slice(1));

const showsFleet = () => view().get("page") === "fleet";

// It leaves out the chosen build.
function addressOfPage(isFleet, model = view().get("model")) {
  return `#${new URLSearchParams({ ...(isFleet && { page: "fleet" }), ...(model && { model }) })}`;
}

function addressOf(build) {
  const address = view();
  address.set("build", referenceOf(build));
  return `#${address}`;
}

const buildLink = (build) => make("a", { href: addressOf(build) }, referenceOf(build));

// Round numbers from 0 to at least `most`.
function ticksUpTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].find((factor) => 4 * factor * power >= most) * power;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
}

// Sections

function drawFigures({ farm, builds, runners, index_bytes, weights_bytes }) {
  const cached = sum(builds, "cached");
  const variants = cached + sum(builds, "compiled");
  const online = runners.filter((runner) => runner.state !== "offline").length;
  return [
    ["Cache hit rate", variants ? `${Math.round((100 * cached) / variants)}%` : "–",
      `${cached} of ${variants} kernels, ${counted(builds.length, "build")}`],
    index_bytes === undefined ? ["Store size", "–", "hidden from tokens with a prefix"] :
      ["Store size", sizeText(index_bytes + weights_bytes), `${sizeText(weights_bytes)} of weights`],
    ["Queue", counted(farm.waiting_jobs, "job"), `${counted(farm.builds_in_flight, "build")} in progress`],
    ["Workers", `${farm.leased_jobs} busy`, `${farm.idle_workers} idle`],
    ["Runners", `${online} online`, `${runners.length - online} offline`],
  ].map(([title, figure, detail]) =>
    make("div", { class: "card" }, make("span", { class: "quiet" }, title),
      make("strong", {}, figure), make("span", { class: "quiet" }, detail)));
}

// From 0, unless the values lie so far apart that only a logarithmic axis shows them all.
function latencyAxis(values) {
  const least = Math.max(Math.min(...values), 1e-6);
  const most = Math.max(...values, least);
  if (most < 20 * least) {
    const ticks = ticksUpTo(most);
    return { ticks, share: (value) => value / ticks.at(-1) };
  }
  const low = Math.floor(Math.log10(least));
  const decades = Math.ceil(Math.log10(most)) - low;
  return {
    ticks: Array.from({ length: decades + 1 }, (_, i) => 10 ** (low + i)),
    share: (value) => (Math.log10(Math.max(value, 10 ** low)) - low) / decades,
  };
}

function latencyChart(name, points, width, height) {
  const [left, right, top, bottom] = [56, width - 20, 10, height - 22];
  const builds = [...new Set(points.map((point) => point.build))];
  const axis = latencyAxis(points.map((point) => point.median_ms));
  const x = (build) => left + ((right - left) * (builds.indexOf(build) + 0.5)) / builds.length;
  const y = (value) => bottom - (bottom - top) * axis.share(value);
  const callOf = (point) => `${point.function}(${point.inputs.join(", ")})`;
  const manyCalls = new Set(points.map(callOf)).size > 1;
  const series = [...groupBy(points, (point) => [
    point.target, point.hardware, point.threads && counted(point.threads, "thread"),
    manyCalls && callOf(point),
  ].filter(Boolean).join(" · "))].sort(([a], [b]) => a.localeCompare(b));
  const stride = Math.ceil((48 * builds.length) / (right - left));
  const chart = make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Latency of ${name}` },
    axis.ticks.map((tick) => [
      make("line", { class: "rule", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      make("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, durationText(tick / 1e3)),
    ]),
    builds.filter((_, i) => (builds.length - 1 - i) % stride === 0).map((build) =>
      make("text", { x: x(build), y: height - 6, "text-anchor": "middle" }, `@${build}`)),
    series.map(([setting, line], number) => [
      make("polyline", {
        class: hue(number),
        points: line.map((point) => `${x(point.build)},${y(point.median_ms)}`).join(" "),
      }),
      ...line.map((point) =>
        make("circle", { class: hue(number), cx: x(point.build), cy: y(point.median_ms), r: 3.5 },
          make("title", {}, `${referenceOf(point)}: ${durationText(point.median_ms / 1e3)}, ` +
            `${sizeText(point.memory_bytes)}\n${setting}`))),
    ]));
  return make("figure", {}, make("h3", {}, name), chart,
    legend(series.map(([setting], number) => [setting, hue(number)])));
}

function drawLatency(latency, width) {
  const models = [...groupBy(latency, (point) => point.name)];
  if (models.length === 0) return note("No timings yet. Run `croft test` to record some.");
  models.sort(([, a], [, b]) => b.at(-1).build - a.at(-1).build);
  return models.map(([name, points]) => latencyChart(name, points, width, models.length > 1 ? 120 : 190));
}

// The jobs that ran for a build. Plans may share an executable, which was compiled once.
function jobsOf(build) {
  const jobs = new Map();
  for (const plan of build.plans) {
    const { target } = plan;
    jobs.set(`${plan.function} ${target} plan`, { ...plan, name: `the plan of ${plan.function}`, kind: "hue-plan" });
    for (const part of plan.executables) {
      jobs.set(`${part.digest} ${target}`, { ...part, target, kind: hue(build.targets.indexOf(target)) });
    }
  }
  return [...jobs.values()].filter((job) => !job.cached && job.started && job.seconds !== null);
}

// A worker has as many lanes as it ran jobs at once.
function lanesOf(jobs) {
  const lanes = [];
  for (const [worker, own] of groupBy(jobs.sort((a, b) => a.started - b.started), (job) => job.worker)) {
    const first = lanes.length;
    for (const job of own) {
      const free = lanes.slice(first).find((lane) => lane.end <= job.started);
      const lane = free ?? lanes[lanes.push({ worker: lanes.length === first ? worker : "", jobs: [] }) - 1];
      lane.jobs.push(job);
      lane.end = job.started + job.seconds;
    }
  }
  return lanes;
}

function timelineChart(jobs, width) {
  const lanes = lanesOf(jobs);
  const start = jobs[0].started;
  const length = Math.max(...lanes.map((lane) => lane.end - start), 1e-3);
  const ticks = ticksUpTo(length).filter((tick) => tick <= length);
  const pitch = Math.max(14, Math.min(52, 160 / lanes.length));
  const letters = Math.min(16, Math.max(...lanes.map((lane) => lane.worker.length)));
  const [left, right, bottom] = [10 + 7 * letters, width - 20, pitch * lanes.length + 4];
  const x = (seconds) => left + ((right - left) * seconds) / length;
  return make("svg", { viewBox: `0 0 ${width} ${bottom + 22}`, role: "img", "aria-label": "Jobs on each worker" },
    ticks.map((tick) => [
      make("line", { class: "rule", x1: x(tick), x2: x(tick), y1: 0, y2: bottom }),
      make("text", { x: x(tick), y: bottom + 15, "text-anchor": "middle" }, durationText(tick)),
    ]),
    lanes.map(({ worker, jobs: own }, row) => [
      make("text", { x: left - 8, y: pitch * (row + 0.5) + 6, "text-anchor": "end" },
        worker.length > 16 ? `…${worker.slice(-15)}` : worker, make("title", {}, worker)),
      ...own.map((job) =>
        make("rect", {
          class: job.kind, x: x(job.started - start), y: pitch * (row + 0.15) + 2, rx: 2,
          width: Math.max(1.5, x(job.seconds) - left), height: pitch * 0.7,
        }, make("title", {}, `${job.name} for ${job.target}: ${durationText(job.seconds)}` +
          (job.miss ? `\nmissed the cache: ${job.miss}` : "")))),
    ]));
}

function drawTimeline(build, width) {
  if (!build) return note("There is no build to show.");
  const jobs = jobsOf(build);
  const summary = note(`${build.compiled} compiled and ${build.cached} cached; ` +
    `the cache saved ${rounded(build.saved_seconds)} s.`);
  const failure = build.failure ? make("p", { class: "failed" }, build.failure.message) : [];
  if (jobs.length === 0) return [summary, failure].flat();
  const kinds = [["plans", "hue-plan"], ...build.targets.map((target, i) => [target, hue(i)])];
  return [timelineChart(jobs, width), legend(kinds), summary, failure].flat();
}

// A commit is known by its start, and a job's address is too long for a table.
const labelChips = (labels) =>
  Object.entries(labels).filter(([key]) => key !== "job_url").map(([key, value]) =>
    chip(`${key}=${key === "commit" ? value.slice(0, 10) : value}`));

const drawBuilds = (builds, chosen) => table(builds, [
  ["Build", buildLink],
  ["State", (build) => chip(build.state, build.state)],
  ["Test", (build) => (build.test ? chip(build.test, build.test) : "")],
  ["Tags", (build) => build.tags.map((tag) => chip(tag, "tag"))],
  ["Compiled", (build) => build.compiled, "number"],
  ["Cached", (build) => build.cached, "number"],
  ["Took", (build) => durationText(build.seconds), "number"],
  ["Submitted", (build) => timeText(build.created)],
  ["By", (build) => build.submitter],
  ["Labels", (build) => labelChips(build.labels)],
], "Nothing has been submitted.", (build) => (referenceOf(build) === chosen ? "chosen" : ""));

const drawWinners = (winners) => table(winners, [
  ["Hardware", (winner) => winner.hardware],
  ["Kernel", (winner) => winner.name],
  ["Before, ms", (winner) => winner.default_ms.toPrecision(3), "number"],
  ["After, ms", (winner) => winner.ms.toPrecision(3), "number"],
  ["Gain", (winner) => (winner.gain ? `${winner.gain.toFixed(2)}x` : ""), "number"],
  ["Schedule", (winner) => winner.schedule],
], "This build is not tuned. Run `croft tune` to search for faster kernels.");

const drawQueue = (queue) => table(queue, [
  ["Build", (build) => (build.name ? buildLink(build) : "(repair or tuning)")],
  ["Waiting", (build) => build.waiting, "number"],
  ["Running", (build) => build.running, "number"],
  ["Done", (build) => build.jobs - build.waiting - build.running, "number"],
], "No build is in progress.");

const drawWorkers = (workers) => table(workers, [
  ["Worker", (worker) => worker.worker],
  ["Running", (worker) => worker.running, "number"],
  ["Done", (worker) => worker.jobs, "number"],
  ["Time", (worker) => durationText(worker.seconds), "number"],
], "No worker has had a job in the last day.");

const drawRunners = (runners) => table(runners, [
  ["Runner", (runner) => runner.runner],
  ["State", (runner) => chip(runner.state, runner.state)],
  ["Labels", (runner) => runner.labels.map((label) => chip(label))],
  ["Hardware", (runner) => runner.hardware],
], "No runners. Start one with `croft runner`.");

const drawModels = (models, chosen) =>
  ["", ...models].map((name) =>
    make("option", name === chosen ? { value: name, selected: "" } : { value: name }, name || "All models"));

// Refreshing

// A part is drawn again only when its data has changed, so that focus and selections last.
const drawn = new Map();

function update(id, draw, ...data) {
  const state = JSON.stringify([data, view().get("model")]);
  if (drawn.get(id) !== state) {
    drawn.set(id, state);
    byId(id).replaceChildren(...[draw(...data)].flat());
  }
}

async function ask(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` };
  const reply = await fetch(path, { headers, cache: "no-store" });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(body.error?.message ?? `HTTP ${reply.status}`), { status: reply.status });
}

function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("pages").hidden = byId("controls").hidden = !signedIn;
  for (const [page, link, isFleet] of [["farm", "to-builds", false], ["fleet", "to-fleet", true]]) {
    byId(page).hidden = !signedIn || isFleet !== showsFleet();
    byId(link).setAttribute("href", addressOfPage(isFleet));
    byId(link).setAttribute("aria-current", isFleet === showsFleet() ? "page" : "false");
  }
}

function signOut(notice) {
  sessionStorage.removeItem(TOKEN_KEY);
  for (const id of drawn.keys()) byId(id).replaceChildren();
  drawn.clear();
  showSignedIn(false);
  byId("notice").textContent = notice;
}

let latestRefresh = 0;
let timer = 0;
let shownBuild = null;

async function load(refreshNumber) {
  const model = view().get("model") ?? "";
  const [farm, overview] = await Promise.all([
    ask("v1/farm?teams=1"), ask(`v1/overview${model && `?name=${encodeURIComponent(model)}`}`),
  ]);
  const { builds } = overview;
  const usual = builds.find((build) => build.compiled > 0) ?? builds[0];
  const chosen = view().get("build") ?? (usual ? referenceOf(usual) : "");
  let build = shownBuild;
  let notice = "";
  if (!build || referenceOf(build) !== chosen || build.state === "building") {
    build = chosen && await ask(`v1/models/${encodeURIComponent(chosen)}`).catch((error) => {
      notice = error.message;
    });
  }
  if (refreshNumber !== latestRefresh) return;
  shownBuild = build;
  showSignedIn(true);
  byId("notice").textContent = notice;
  update("version", String, farm.version);
  update("chosen", String, chosen && `of ${chosen}`);
  update("model", drawModels, overview.models, model);
  update("figures", drawFigures, { farm, ...overview });
  update("latency", drawLatency, overview.latency, byId("latency").clientWidth);
  update("timeline", drawTimeline, build, byId("timeline").clientWidth);
  update("builds", drawBuilds, builds, chosen);
  update("winners", drawWinners, build?.winners ?? []);
  update("queue", drawQueue, overview.queue);
  update("workers", drawWorkers, overview.workers);
  update("runners", drawRunners, overview.runners);
}

async function refresh() {
  const number = ++latestRefresh;
  clearTimeout(timer);
  if (!sessionStorage.getItem(TOKEN_KEY)) return signOut("");
  try {
    await (showsFleet() ? loadFleet : load)(number);
  } catch (error) {
    if (number !== latestRefresh) return;
    if (error.status === 401 || error.status === 403) return signOut(error.message);
    byId("notice").textContent = `The farm does not answer: ${error.message}`;
  }
  if (number === latestRefresh && !document.hidden) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot hold every character. A token has none that this changes.
  sessionStorage.setItem(TOKEN_KEY, encodeURIComponent(byId("token").value.trim()));
  byId("token").value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  signOut("");
  refresh();
});
byId("model").addEventListener("change", ({ target }) => {
  location.hash = addressOfPage(showsFleet(), target.value);
});
byId("search").addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MILLISECONDS);
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
