// Live updates, forms without a reload, and keys. Every page also works without this.
import { morph } from "./morph.js";

const EVERY = 2000;
const $ = (selector, page = document) => page.querySelector(selector);
const ticks = () => [...document.querySelectorAll("input[form=ticked]")];

let paused = sessionStorage.getItem("dbqueue-paused") === "yes";
let changes = 0; // an update that was asked for before a change must not undo it on the page
let noticeTimer;

function notify(text, isMistake = false) {
  $("#notice").textContent = text;
  $("#notice").classList.toggle("mistake", isMistake);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("#notice").textContent = ""), isMistake ? 10000 : 4000);
}

async function load(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { "X-Dbqueue": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

function show(page, force) {
  document.title = page.title;
  morph($("#sections"), $("#sections", page), force);
  morph($("main"), $("main", page), force);
  countTicks();
}

// Live updates

function setLive(state) {
  $("#live").textContent = state;
  $("#live").dataset.state = state;
}

async function update() {
  const isBusy = () => paused || $("dialog[open]") || !getSelection().isCollapsed;
  if (document.hidden || isBusy() || !$("main[data-live]")) return;
  const before = changes;
  try {
    const { response, page } = await load(location.href, { signal: AbortSignal.timeout(15000) });
    if (response.redirected) return location.reload(); // to the login
    if (isBusy() || before !== changes) return;
    if (response.ok) show(page, false);
    // The overview's verdict must not go on saying that all is well.
    else if ($("#verdict") && $("#trouble", page)) show(page, true);
    setLive(response.ok ? "Live" : "Stale");
  } catch {
    setLive("Offline");
  }
}

async function keepUpdating() {
  await update();
  setTimeout(keepUpdating, EVERY);
}

// Changes

function confirmed(button) {
  const dialog = $("#confirm");
  $("#question").textContent = button.dataset.ask;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

async function send(url, body) {
  const { response, page } = await load(url, { method: "POST", body });
  changes += 1;
  if (!response.ok) return notify(($("#mistake", page) ?? page.body).textContent, true);
  const rest = $("#go-on", page);
  if (rest) {
    $("a", rest).href = location.href;
    show(page, true);
    return send(url, new URLSearchParams(new FormData(rest)));
  }
  if (new URL(response.url).pathname !== location.pathname) return location.assign(response.url);
  for (const tick of ticks()) tick.checked = false;
  show(page, true);
  notify($("#notice", page).textContent);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  const [url, body] = [form.action, new URLSearchParams(new FormData(form, button))];
  if (form.ariaBusy || (button?.dataset.ask && !(await confirmed(button)))) return;
  form.ariaBusy = "true";
  await send(url, body).catch(() => notify("The dashboard did not answer.", true));
  form.ariaBusy = null;
});

function countTicks() {
  if (!$("#ticked")) return;
  const count = ticks().filter((tick) => tick.checked).length;
  $("#tick-count").textContent = count ? `${count} selected` : "Select all";
  $("#tick-all").checked = count > 0 && count === ticks().length;
  $("#tick-all").indeterminate = count > 0 && count < ticks().length;
  for (const button of $("#ticked").querySelectorAll("button")) button.disabled = !count;
}

document.addEventListener("change", ({ target }) => {
  if (target === $("#tick-all")) for (const tick of ticks()) tick.checked = target.checked;
  countTicks();
});

// Keys: "/" goes to the search box, and "g" with a section's first letter goes there.

let lastKey;
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (lastKey === "g") $(`[data-key="${CSS.escape(event.key)}"]`)?.click();
  if (event.key === "/") {
    event.preventDefault();
    $("#find")?.focus();
  }
  lastKey = event.key;
});

// The start

function logInByLink() {
  if (!location.hash) return;
  $("#secret").value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  $("#login").requestSubmit();
}

if ($("#login")) {
  addEventListener("hashchange", logInByLink);
  logInByLink();
} else {
  const address = new URL(location.href);
  if (address.searchParams.has("done")) {
    for (const name of ["done", "n"]) address.searchParams.delete(name);
    history.replaceState(null, "", address);
    notify($("#notice").textContent);
  }
  $("#live").hidden = false;
  $("#live").addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("dbqueue-paused", paused ? "yes" : "no");
    setLive(paused ? "Paused" : "Live");
    update();
  });
  document.addEventListener("visibilitychange", update);
  setLive(paused ? "Paused" : "Live");
  countTicks();
  setTimeout(keepUpdating, EVERY);
}
