// One image and its answer. File names and labels only ever become text nodes.

import { compare, forget } from "./alike.js";
import { drawMasks } from "./masks.js";
import { explain } from "./messages.js";
import { curlLine, request } from "./service.js";

// What a card lists for each task's reply. An entry has a label and a score, and may have a box and a mask.
// An embedding's entries are other cards, and come from alike.js. A task also needs its radio button in index.html.
const TASKS = {
  classify: ({ predictions }) => ({ heading: "Labels", entries: predictions }),
  detect: ({ detections }) => ({
    heading: `${detections.length || "No"} ${detections.length === 1 ? "object" : "objects"}`,
    entries: detections,
  }),
};
const FAULT_OF_FILE = /_(image|file|too_large)$/; // codes for which another try cannot help
const PLANES = ["Y", "Cb", "Cr"];
const colour = (number, step = 137.5) => `oklch(75% 0.17 ${(240 + number * step) % 360})`; // all light enough for black text
const percent = (share) => `${share * 100}%`;
const milliseconds = (taken) => taken.toFixed(taken < 10 ? 2 : taken < 100 ? 1 : 0);

function element(tag, className, style, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
  made.append(...children);
  return made;
}

// Where a box in the image's pixels lies on its picture.
function placeOf(box, { width, height }) {
  const [left, top, right, bottom] = box.map((edge, side) => edge / (side % 2 ? height : width));
  return { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) };
}

export class Card {
  isWaiting = true; // to be sent
  attempts = 0; // that the service did not answer
  #running = new AbortController();
  #isUpright = false;
  #view;
  #viewFor;

  constructor(file, { onRemove, onRetry }) {
    this.file = file;
    this.root = document.importNode(document.querySelector("#card").content.firstElementChild, true);
    const url = URL.createObjectURL(file);
    const image = this.part(".frame img");
    image.onload = () => this.part(".frame").style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    image.onerror = () => (this.part(".photo").hidden = true);
    image.src = url;
    image.alt = this.part("h2").textContent = file.name;
    this.part(".remove").ariaLabel = `Remove ${file.name}`;
    this.part(".remove").onclick = () => {
      this.#running.abort();
      URL.revokeObjectURL(url);
      this.root.remove();
      forget(this);
      onRemove(this);
    };
    this.part(".retry").onclick = () => {
      this.root.focus({ preventScroll: true });
      this.restart();
      onRetry();
    };
    this.part(".curl button").onclick = () => this.#copy();
    const enlarge = this.part(".seen button");
    enlarge.onclick = () => (enlarge.ariaPressed = String(enlarge.ariaPressed !== "true"));
    new ResizeObserver(() => this.#thinTags()).observe(this.part(".frame"));
    this.wait();
  }

  get isBusy() {
    return this.root.ariaBusy === "true";
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  restart() {
    this.#running.abort();
    this.attempts = 0;
    this.wait();
  }

  wait() {
    this.isWaiting = true;
    this.#say("Waiting for the answer…", { busy: true });
  }

  fail(failure) {
    this.root.classList.remove("answered");
    forget(this);
    this.#say(explain(failure), { bad: true, retry: !FAULT_OF_FILE.test(failure.code) });
  }

  // Rejects with a Failure, or with an AbortError if the card is restarted or removed first.
  async ask({ task, query, key }) {
    this.isWaiting = false;
    const { signal } = (this.#running = new AbortController());
    const pathOf = (route, fields) => `${route}?${new URLSearchParams(fields)}`;
    const post = (...to) => request(pathOf(...to), { file: this.file, key, signal }).finally(() => signal.throwIfAborted());
    const { reply, stages } = await post(task, query);
    const { model, revision } = reply;
    const viewed = { model, ...(query.fit && { fit: query.fit }) };
    const viewFor = JSON.stringify([viewed, revision]);
    if (this.#viewFor !== viewFor) [this.#view, this.#viewFor] = [(await post("view", viewed)).reply, viewFor];
    if (!this.#isUpright) await this.#showPreview((await post("preview", { model })).reply);
    signal.throwIfAborted();
    this.part(".facts").textContent = `${reply.width}×${reply.height}`;
    if (reply.embedding) compare(this, reply);
    else this.#showEntries(TASKS[task](reply), reply);
    this.#showView();
    this.#showTime(stages);
    this.part(".curl pre").textContent = curlLine(pathOf(task, query), this.file.name, Boolean(key));
    this.root.classList.add("answered");
    this.#thinTags();
    this.#say("");
  }

  showAlike(matches, reply) {
    const entries = matches.map(({ card, score }) => ({ label: card.file.name, score, like: card }));
    const heading = entries.length ? "Most alike, by the cosine of embeddings" : "Add another picture, to compare embeddings";
    this.#showEntries({ heading, entries }, reply);
  }

  #say(text, { busy = false, bad = false, retry = false } = {}) {
    this.root.ariaBusy = String(busy);
    this.part(".state").textContent = text;
    this.part(".state").classList.toggle("bad", bad);
    this.part(".retry").hidden = !retry;
  }

  // In place of the browser's reading of the file, which may lie on its side or be missing.
  async #showPreview({ jpeg }) {
    const image = this.part(".frame img");
    Object.assign(image, { loading: "eager", src: `data:image/jpeg;base64,${jpeg}` });
    await image.decode();
    this.part(".photo").hidden = false;
    this.#isUpright = true;
  }

  #showEntries({ heading, entries }, reply) {
    const colourOf = (entry) => colour(entry.mask ? entries.indexOf(entry) : entry.index);
    const boxes = [];
    const rows = entries.map((entry) => {
      const tint = entry.box ? { "--colour": colourOf(entry) } : {};
      const score = element("span", "score", {}, entry.like ? entry.score.toFixed(3) : `${(entry.score * 100).toFixed(1)}%`);
      const bar = element("div", "bar", { "--score": percent(Math.max(entry.score, 0)), ...tint });
      const label = element("bdi", "label", {}, entry.label);
      const row = element("li", "", {}, entry.like?.#link(label) ?? label, score, bar);
      if (!entry.box) return row;
      const tag = element("span", "", entry.box[0] > 0.8 * reply.width ? { right: 0 } : {}, entry.label);
      const box = element("div", "box", { ...placeOf(entry.box, reply), ...tint }, tag);
      boxes.unshift(box); // the best on top
      row.tabIndex = 0;
      row.onmouseenter = row.onfocus = () => boxes.forEach((each) => each.classList.toggle("pointed", each === box));
      row.onmouseleave = row.onblur = () => box.classList.remove("pointed");
      return row;
    });
    this.part(".labels h3").textContent = `${heading} from ${reply.model}`;
    this.part(".labels ol").replaceChildren(...rows);
    this.part(".boxes").replaceChildren(...boxes);
    drawMasks(this.part(".masks"), reply, entries, colourOf);
    this.#showRegion(reply);
  }

  // To this card from another, with its picture.
  #link(label) {
    const thumbnail = Object.assign(new Image(), { alt: "", loading: "lazy", src: this.part(".frame img").src });
    const link = element("button", "like", {}, thumbnail, label);
    return Object.assign(link, { type: "button", onclick: () => this.root.focus() });
  }

  #showRegion(reply) {
    const { width, height, region = [0, 0, width, height] } = reply;
    const isPart = region[2] - region[0] < width - 1 || region[3] - region[1] < height - 1;
    this.part(".photo figcaption").hidden = !isPart;
    if (isPart) this.part(".boxes").append(element("div", "region", placeOf(region, reply)));
  }

  // In a crowd, a box's name gives way to those of better boxes.
  #thinTags() {
    const taken = [];
    for (const tag of [...this.root.querySelectorAll(".box span")].reverse()) {
      const at = tag.getBoundingClientRect();
      const meets = ({ left, right, top, bottom }) => left < at.right && at.left < right && top < at.bottom && at.top < bottom;
      if (!tag.classList.toggle("crowded", taken.some(meets))) taken.push(at);
    }
  }

  #showView() {
    const { png, rows, columns, drafts, kept } = this.#view;
    const shares = kept.map(({ block, frequencies }) => `${frequencies.length} of ${3 * block * block}`);
    this.part(".seen img").src = `data:image/png;base64,${png}`;
    this.part(".seen p").textContent = [
      `${columns}×${rows} blocks, each with ${shares.join(" and ")} frequencies kept.`,
      ...drafts.map(([down, across]) => `A draft on ${across}×${down} answers when it is sure.`),
    ].join(" ");
    this.part(".spectra").replaceChildren(
      ...kept.flatMap(({ block, frequencies }) =>
        PLANES.map((name, plane) => {
          const cells = frequencies.filter(([of]) => of === plane).map(([, v, u]) => v * block + u);
          return element("figure", "", {}, spectrum(block, cells), element("figcaption", "", {}, name));
        }),
      ),
    );
  }

  #showTime(stages) {
    const parts = [...stages].filter(([stage]) => stage !== "total");
    const whole = parts.reduce((sum, [, taken]) => sum + taken, 0);
    const tint = (n) => colour(n + 2, 360 / parts.length);
    this.part(".time h3 span").textContent = `${milliseconds(stages.get("total") ?? whole)} ms`;
    this.part(".stack").replaceChildren(
      ...parts.map(([, taken], n) => element("i", "", { "--colour": tint(n), width: percent(taken / whole) })),
    );
    this.part(".time ul").replaceChildren(
      ...parts.map(([stage, taken], n) => element("li", "", { "--colour": tint(n) }, `${stage} ${milliseconds(taken)}`)),
    );
  }

  async #copy() {
    const [line, button] = [this.part(".curl pre"), this.part(".curl button")];
    getSelection().selectAllChildren(line);
    if (navigator.clipboard) await navigator.clipboard.writeText(line.textContent);
    else document.execCommand("copy"); // the only way over plain HTTP from another machine
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy curl"), 1500);
  }
}

// A block's frequencies, the lowest at the top left, with the kept ones filled in.
function spectrum(side, kept) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const squares = (cells) => cells.map((n) => `M${n % side} ${Math.floor(n / side)}h.85v.85h-.85z`).join("");
  const label = `${kept.length} of ${side * side} frequencies`;
  const svg = shape("svg", { viewBox: `0 0 ${side} ${side}`, role: "img", "aria-label": label });
  svg.append(shape("path", { d: squares([...Array(side * side).keys()]) }), shape("path", { d: squares(kept), class: "kept" }));
  return svg;
}
