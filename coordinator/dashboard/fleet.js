// The page of the fleet, from /v1/fleet/summary. It uses the parts of script.js.
"use strict";

const FLEET_STATES = [
  ["ok", "Healthy", "run their tag's build"],
  ["updating", "Updating", "are pulling or trying a build"],
  ["failing", "Failing", "report an error"],
  ["silent", "Silent", "stopped reporting"],
  ["pulled", "Not watching", "pulled without --watch"],
];

const followed = ({ name, tag }) => (tag ? `${name}:${tag}` : name);

// A device's name may stand inside it, and must not turn the rest around.
function sentence(text, kind = "") {
  const plain = text.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd");
  return make("span", { class: `sentence ${kind}`, title: plain }, plain);
}

const drawFleetFigures = (groups) => FLEET_STATES.map(([state, title, detail]) => {
  const count = sum(groups.filter((group) => group.state === state), "devices");
  return make("div", { class: "card" }, make("span", { class: "quiet" }, title),
    make("strong", { class: count ? state : "" }, count.toLocaleString()),
    make("span", { class: "quiet" }, detail));
});

// The builds of one reference, newest first, each with its part of a bar.
function spreadOf(groups) {
  const total = sum(groups, "devices");
  const builds = [...groupBy(groups, (group) => group.build)];
  let left = 0;
  const bar = make("svg", { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none" },
    builds.map(([, own], number) => {
      const width = (100 * sum(own, "devices")) / total;
      left += width;
      return make("rect", { class: hue(number), x: left - width, width, height: 1 });
    }));
  return [bar, legend(builds.map(([build, own], number) =>
    [`${build ? `@${build}` : "no build"}: ${sum(own, "devices").toLocaleString()}`, hue(number)]))];
}

function stageText(stage) {
  if (!stage) return "";
  const who = [stage.share && `${stage.share}%`, stage.labels && `those labelled ${stage.labels}`];
  return `@${stage.build} for ${who.filter(Boolean).join(" and ")}`;
}

const drawSpread = (groups, stages) => table([...groupBy(groups, followed)], [
  ["Follows", ([reference]) => reference],
  ["Builds", ([, own]) => spreadOf(own), "spread"],
  ["Stage", ([reference]) => stageText(stages.find((stage) => followed(stage) === reference))],
], "No device has pulled yet.");

const drawRollouts = (rollouts) => table(rollouts, [
  ["Rollout", (rollout) => `${followed(rollout)} to @${rollout.build}`],
  ["State", (rollout) => chip(rollout.state, rollout.state)],
  ["Share", (rollout) => `${rollout.share}%`, "number"],
  ["Updated", (rollout) => `${rollout.updated} of ${rollout.devices}`, "number"],
  ["Reason", (rollout) => sentence(rollout.reason ?? ""), "wraps"],
], "No rollouts. Start one with `croft rollout`.");

function errorOf({ error, last_error, last_error_time }) {
  if (error) return sentence(error, "failed");
  return last_error ? sentence(`${timeText(last_error_time)}: ${last_error}`, "quiet") : "";
}

const drawDevices = (devices) => table(devices, [
  ["Device", (device) => device.device, "short"],
  ["State", (device) => chip(device.state, device.state)],
  ["Follows", followed, "short"],
  ["Runs", ({ build, coming }) => [build && `@${build}`, coming && `→ @${coming}`].filter(Boolean).join(" ")],
  ["Target", (device) => device.target ?? "", "short"],
  ["Hardware", (device) => device.hardware ?? "", "short"],
  ["Labels", (device) => device.labels.map((label) => chip(label)), "short"],
  ["Last seen", (device) => timeText(device.last_seen)],
  ["Latency", ({ latency_ms }) => (latency_ms === null ? "" : durationText(latency_ms / 1e3)), "number"],
  ["Failures", ({ requests, failures }) => (requests === null ? "" : `${failures} of ${requests}`), "number"],
  ["Last error", errorOf, "wraps"],
], "No device matches.");

async function loadFleet(refreshNumber) {
  const model = view().get("model") ?? "";
  const query = new URLSearchParams({ search: byId("search").value.trim(), ...(model && { name: model }) });
  const [farm, fleet] = await Promise.all([
    ask("v1/farm?teams=1"), ask(`v1/fleet/summary?${query}`),
  ]);
  if (refreshNumber !== latestRefresh) return;
  showSignedIn(true);
  byId("notice").textContent = "";
  update("version", String, farm.version);
  update("model", drawModels, fleet.models, model);
  update("fleet-figures", drawFleetFigures, fleet.groups);
  update("spread", drawSpread, fleet.groups, fleet.stages);
  update("rollouts", drawRollouts, fleet.rollouts);
  update("devices", drawDevices, fleet.devices);
}
