// Keeps the page fresh, and adds what makes it pleasant. Every view works without it.
"use strict";

const FORMS = {
  moment: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" },
  hour: { hour: "2-digit", minute: "2-digit" },
  day: { month: "short", day: "numeric", timeZone: "UTC" }, // use is summed by UTC's days
};
const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };
const REST_PER_SECOND_OF_WORK = 8;
const pause = document.getElementById("pause");
const lastSent = new Map(); // each live part as the server wrote it, before its times were rewritten
let isPaused = false;
let isPressed = false;

function showLocalTimes(root) {
  const formats = {};
  for (const time of root.querySelectorAll("time[data-form]")) {
    const date = new Date(time.dateTime);
    const isOfAnotherYear = time.dataset.form === "moment" && Math.abs(date - Date.now()) > 300 * 86400e3;
    const options = { ...FORMS[time.dataset.form], ...(isOfAnotherYear && { year: "numeric" }) };
    const format = (formats[time.dataset.form + isOfAnotherYear] ??= new Intl.DateTimeFormat(undefined, options));
    time.textContent = format.format(date);
    time.title = time.dateTime;
  }
}

// Replaces a part, and keeps the reader's place in it.
function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const isAlike = (each) => each.getAttribute("href") === focused.getAttribute("href");
  const alike = () => (focused ? [...part.querySelectorAll(focused.tagName)].filter(isAlike) : []);
  const place = alike().indexOf(focused);
  const opened = [...part.querySelectorAll("details[id][open]")].map((each) => each.id);
  part.replaceChildren(...fresh.childNodes);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  showLocalTimes(part);
  (alike()[place] ?? alike()[0])?.focus({ preventScroll: true });
}

function showState(state) {
  if (!pause) return;
  pause.textContent = isPaused ? "Paused" : state;
  pause.dataset.state = pause.textContent;
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30e3) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const wasShown = Boolean(document.querySelector(".top nav"));
  if (response.status >= 500) throw new Error(response.statusText);
  if (response.status === 401 || !wasShown) return location.reload();
  showState("Live");
  if (isPaused || isPressed || !getSelection().isCollapsed) return; // a click or a copy is under way
  for (const part of document.querySelectorAll("[data-live]")) {
    const same = fresh.getElementById(part.id);
    if (same && same.innerHTML !== lastSent.get(part.id)) {
      lastSent.set(part.id, same.innerHTML);
      replace(part, same);
    }
  }
}

async function keepFresh(seconds) {
  let took = 0;
  for (;;) {
    await new Promise((wake) => setTimeout(wake, Math.max(seconds * 1000, took * REST_PER_SECOND_OF_WORK)));
    if (isPaused || document.hidden) continue;
    const began = performance.now();
    await refresh().catch(() => showState("Offline"));
    took = Math.min(performance.now() - began, 4000);
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select")) return;
  const rack = event.target.closest(".rack");
  if (event.key === "/" && document.querySelector("input[type=search]")) {
    document.querySelector(".filters").open = true;
    document.querySelector("input[type=search]").select();
    event.preventDefault();
  } else if (rack && event.key in ARROWS) {
    // Tab goes from rack to rack, and the arrows through its nodes.
    const links = [...rack.querySelectorAll("a")];
    links[links.indexOf(event.target) + ARROWS[event.key]]?.focus();
    event.preventDefault();
  }
}

for (const part of document.querySelectorAll("[data-live]")) lastSent.set(part.id, part.innerHTML);
showLocalTimes(document);
document.addEventListener("keydown", onKey);
for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, () => (isPressed = type === "pointerdown"));
}
for (const filters of document.querySelectorAll(".filters")) {
  const narrow = matchMedia("(max-width: 760px)");
  narrow.onchange = () => (filters.open = !narrow.matches);
  narrow.onchange();
  // Empty fields are left out, so that the address is short enough to share.
  filters.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}
if (pause) {
  pause.hidden = false;
  pause.onclick = () => {
    isPaused = !isPaused;
    showState("Live");
  };
  showState("Live");
}
if (Number(document.body.dataset.refresh)) keepFresh(Number(document.body.dataset.refresh));
