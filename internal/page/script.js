"use strict";
// The page works without this. It adds the viewer's time zone, a filter that follows the keys, and a quiet refresh.
const main = document.querySelector("main");
const filter = document.getElementById("filter");
const isLive = document.body.classList.contains("live");

const clock = new Intl.DateTimeFormat("en-GB", {hour: "2-digit", minute: "2-digit"});
const date = new Intl.DateTimeFormat("en-GB", {day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short"});
const day = new Intl.DateTimeFormat("en-GB", {weekday: "long", day: "numeric", month: "long", year: "numeric"});
const relative = new Intl.RelativeTimeFormat("en");

function age(when) {
  const minutes = Math.floor((Date.now() - when) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relative.format(-minutes, "minute");
  if (minutes < 48 * 60) return relative.format(-Math.floor(minutes / 60), "hour");
  return relative.format(-Math.floor(minutes / (24 * 60)), "day");
}

function dayName(when) {
  const yesterday = new Date();
  yesterday.setDate(yesterday.getDate() - 1);
  const names = {[new Date().toDateString()]: "Today · ", [yesterday.toDateString()]: "Yesterday · "};
  return (names[when.toDateString()] ?? "") + day.format(when);
}

// A file has every view, and only the one that is shown is worth the work.
function shownView() {
  return main.querySelector(".view:target") ?? main.firstElementChild;
}

function localise() {
  const formats = {age, clock: clock.format, date: date.format};
  for (const time of [...shownView().querySelectorAll("time"), document.querySelector("footer time")]) {
    const text = formats[time.dataset.as](new Date(time.dateTime));
    if (time.textContent !== text) {
      time.textContent = text;
      time.title = time.dateTime;
    }
  }
  let last = "";
  for (const moment of shownView().querySelectorAll(".timeline > li:not([hidden])")) {
    const heading = moment.querySelector(".day");
    const name = dayName(new Date(moment.querySelector("time").dateTime));
    if (heading.textContent !== name) heading.textContent = name;
    heading.hidden = name === last;
    last = name;
  }
}

function filterFile() {
  const view = shownView();
  const words = filter.value.toLowerCase().split(/\s+/);
  const rows = view.querySelectorAll("[data-find]");
  for (const row of rows) row.hidden = !words.every(word => row.dataset.find.includes(word));
  for (const group of view.querySelectorAll(".group")) group.hidden = !group.querySelector("[data-find]:not([hidden])");
  if (rows.length > 0) view.querySelector(".none").hidden = view.querySelector("[data-find]:not([hidden])") !== null;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === "#" + view.id ? "page" : null;
  localise();
}

let shown = main.innerHTML;
let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  let next = null;
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(10000)});
    if (response.ok || response.status === 404) next = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    next = null;
  }
  if (request !== latestRequest) return;
  const nextMain = next?.querySelector(".live main");
  document.getElementById("offline").hidden = Boolean(nextMain);
  if (nextMain && !isSelecting()) {
    if (nextMain.innerHTML !== shown) replace(nextMain);
    document.title = next.title;
    document.querySelector("footer").replaceWith(next.querySelector("footer"));
  }
  localise();
}

function isSelecting() {
  return !getSelection().isCollapsed && main.contains(getSelection().anchorNode);
}

// replace keeps the keyboard on the link that it was on.
function replace(nextMain) {
  const sameLinks = href => [...main.querySelectorAll("a")].filter(link => link.href === href);
  const focused = document.activeElement.href;
  const place = sameLinks(focused).indexOf(document.activeElement);
  shown = nextMain.innerHTML;
  main.replaceChildren(...nextMain.childNodes);
  if (place >= 0) (sameLinks(focused)[place] ?? sameLinks(focused)[0])?.focus({preventScroll: true});
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, 5000);
}

filter?.form.addEventListener("submit", event => event.preventDefault());
filter?.addEventListener("input", () => {
  const url = new URL(location.href);
  url.searchParams.delete("skip");
  if (filter.value) url.searchParams.set("q", filter.value);
  else url.searchParams.delete("q");
  history.replaceState(null, "", url);
  if (isLive) refresh();
  else filterFile();
});
document.addEventListener("keydown", event => {
  if (event.key === "/" && filter && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});

if (isLive) {
  localise();
  setTimeout(keepFresh, 5000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
} else {
  filter.value = new URL(location.href).searchParams.get("q") ?? "";
  addEventListener("hashchange", filterFile);
  addEventListener("load", filterFile);
}
