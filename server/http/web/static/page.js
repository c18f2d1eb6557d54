// The ways in for an image, and the watch on the service.

import { forgetAll } from "./alike.js";
import { Card } from "./card.js";
import { filesOf } from "./dropped.js";
import { explain } from "./messages.js";
import { chosenOptions, form, offer, showOptions } from "./options.js";
import { Queue } from "./queue.js";
import { Failure, request } from "./service.js";

const CHECK_EVERY = 2000, CHECK_LOCKED_EVERY = 10_000, PATIENCE = 3000; // ms
const CALM = new Set(["starting", "preparing", "overloaded", "no_key"]);

const notice = document.querySelector("#notice");
const picker = document.querySelector("#files");
const queue = new Queue({ onChange: showNotice, onServiceChanged: check });
let options = chosenOptions(); // the last that were valid
let key = "";
let service = "unknown"; // or "ready", or the Failure of the last check
let remark = ""; // on the last drop
let checking = new AbortController(), nextCheck;

// The list of models also tells whether the service is there, and whether it takes the key.
async function check() {
  clearTimeout(nextCheck);
  checking.abort();
  const { signal } = (checking = new AbortController());
  let locked = false;
  try {
    const { reply } = await request("models", { key, signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]) });
    if (offer(reply)) readOptions();
    service = "ready";
  } catch (error) {
    if (signal.aborted) return;
    locked = error.code === "unauthorized";
    const failure = locked && !key ? new Failure("no_key") : error;
    if (locked && failure.code !== service.code) form.elements.key.focus();
    service = failure;
  }
  send();
  if (document.hidden && !queue.cards.some((card) => card.isBusy)) return;
  nextCheck = setTimeout(check, locked ? CHECK_LOCKED_EVERY : CHECK_EVERY);
}

function send() {
  queue.send(service === "ready" ? { ...options, key } : null);
}

function showNotice() {
  const failure = service instanceof Error ? service : queue.delay;
  const text = [failure && explain(failure), remark].filter(Boolean).join(" ");
  if (notice.textContent !== text) notice.textContent = text; // or a screen reader would repeat it
  notice.classList.toggle("bad", !CALM.has(failure?.code));
}

function readOptions() {
  if (!form.reportValidity()) return;
  const chosen = chosenOptions();
  if (JSON.stringify(chosen) !== JSON.stringify(options)) {
    forgetAll();
    queue.restart();
  }
  options = chosen;
}

function add(files) {
  remark = "";
  readOptions();
  const added = [...files].map((file) => new Card(file, { onRemove: remove, onRetry: send }));
  document.querySelector("#cards").prepend(...added.map(({ root }) => root));
  queue.cards.unshift(...added);
  send();
}

async function addDropped(transfer) {
  const hadFiles = transfer.files.length > 0;
  const files = await filesOf(transfer).catch(() => null);
  if (files?.length) return add(files);
  if (hadFiles) remark = files ? "There are no images in that folder." : "Not all of that folder can be read. Pick its images instead.";
  else remark = "That was a link or text. Save the image, or copy it and paste it here.";
  showNotice();
}

function remove(card) {
  const place = queue.cards.indexOf(card);
  queue.cards.splice(place, 1);
  const neighbour = queue.cards[place] ?? queue.cards[place - 1];
  (neighbour?.part(".remove") ?? picker).focus();
  send();
}

form.onsubmit = (event) => event.preventDefault();
form.onchange = ({ target }) => {
  remark = "";
  if (target === form.elements.key) {
    key = target.value.trim();
    return check();
  }
  showOptions();
  readOptions();
  send();
};
picker.onchange = () => {
  add(picker.files);
  picker.value = ""; // or picking the same file again would be no change
};
document.addEventListener("visibilitychange", () => document.hidden || check());
document.addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && addDropped(clipboardData));
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addDropped(event.dataTransfer);
});

showOptions();
check();
