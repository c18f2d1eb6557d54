// The options, and the ways in for an image.

import { Card } from "./card.js";
import { request } from "./service.js";

const form = document.querySelector("#options");
const { task, model, top_k, threshold, masks, key } = form.elements;
const notice = document.querySelector("#notice");
const picker = document.querySelector("#files");
const cards = new Set();
let models = [];
let listing = new AbortController();

function options() {
  const own = task.value === "classify" ? { top_k: top_k.valueAsNumber } : { threshold: threshold.valueAsNumber };
  if (!masks.parentElement.hidden && masks.checked) own.masks = true;
  return { task: task.value, query: { ...(model.value && { model: model.value }), ...own }, key: key.value.trim() };
}

function showOptions() {
  const offered = (name) => models.filter((one) => one.task === name);
  for (const choice of task) choice.disabled = models.length > 0 && !offered(choice.value).length;
  if (models.length && !offered(task.value).length) task.value = models[0].task;
  const chosen = model.value;
  model.replaceChildren(...offered(task.value).map(({ name }) => new Option(name, name, false, name === chosen)));
  for (const field of form.querySelectorAll("[data-task]")) {
    field.hidden = field.querySelector("input").disabled = field.dataset.task !== task.value;
  }
  masks.parentElement.hidden = !models.find(({ name }) => name === model.value)?.masks;
}

function say(text, bad = false) {
  notice.textContent = text;
  notice.classList.toggle("bad", bad);
}

async function listModels() {
  listing.abort();
  const { signal } = (listing = new AbortController());
  try {
    const { reply } = await request("models", { key: key.value.trim(), signal, onWait: say });
    models = [...reply.models, ...reply.standby.map((name) => ({ name, task: "detect" }))];
    say("");
  } catch (error) {
    if (signal.aborted) return;
    const locked = error.code === "unauthorized";
    if (locked && !key.value) say("This service needs an API key. It is kept only while this page is open.");
    else say(locked ? "The service does not know this API key." : error.message, true);
    if (locked) key.focus();
  }
  showOptions();
}

function run(some) {
  if (form.reportValidity()) for (const card of some) card.run(options());
}

function add(files) {
  const added = [...files].map((file) => new Card(file, removed));
  document.querySelector("#cards").prepend(...added.map(({ root }) => root));
  for (const card of added) cards.add(card);
  run(added);
}

function removed(card) {
  cards.delete(card);
  picker.focus({ preventScroll: true });
}

form.onsubmit = (event) => event.preventDefault();
form.onchange = async ({ target }) => {
  if (target === key) await listModels();
  else showOptions();
  run([...cards].reverse());
};
picker.onchange = () => {
  add(picker.files);
  picker.value = ""; // or picking the same file again would be no change
};
document.addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && add(clipboardData.files));
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (event.dataTransfer.files.length) add(event.dataTransfer.files);
  else say("That was a link or text. Save the image, or copy it and paste it here.", true);
});

listModels();
