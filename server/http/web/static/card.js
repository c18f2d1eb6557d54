// One image and its answer. File names and labels only ever become text nodes.

import { drawMasks } from "./masks.js";
import { curlLine, inTurn, request } from "./service.js";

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

export class Card {
  #running = new AbortController();
  #view;

  constructor(file, onRemove) {
    this.file = file;
    this.url = URL.createObjectURL(file);
    this.root = document.querySelector("#card").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = file.name;
    this.part(".remove").ariaLabel = `Remove ${file.name}`;
    this.part(".remove").onclick = () => {
      this.#running.abort();
      URL.revokeObjectURL(this.url);
      this.root.remove();
      onRemove(this);
    };
    this.part(".curl button").onclick = () => this.#copy();
    const enlarge = this.part(".seen button");
    enlarge.onclick = () => (enlarge.ariaPressed = String(enlarge.ariaPressed !== "true"));
    new ResizeObserver(() => this.#thinTags()).observe(this.part(".frame"));
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  async run({ task, query, key }) {
    this.#running.abort();
    const { signal } = (this.#running = new AbortController());
    const path = `${task}?${new URLSearchParams(query)}`;
    const post = (to) => request(to, { body: this.file, key, signal, onWait: (text) => this.#say(text) });
    this.root.ariaBusy = "true";
    this.#say(this.part(".answer").hidden ? "Waiting for the answer…" : "");
    try {
      const { reply, stages } = await inTurn(async () => {
        const answer = await post(path);
        const { model } = answer.reply;
        if (this.#view?.model !== model) this.#view = (await post(`view?${new URLSearchParams({ model })}`)).reply;
        return answer;
      });
      const seen = `data:image/png;base64,${this.#view.png}`;
      await this.#showPhoto(reply, seen);
      signal.throwIfAborted();
      this.part(".facts").textContent = `${reply.width}×${reply.height}`;
      this.#showLabels(reply);
      this.#showView(seen);
      this.#showTime(stages);
      this.part(".curl pre").textContent = curlLine(path, this.file.name, Boolean(key));
      this.part(".answer").hidden = false;
      this.#thinTags();
      this.#say("");
    } catch (error) {
      if (signal.aborted) return;
      this.part(".answer").hidden = true;
      this.#say(error.message, true);
    }
    this.root.ariaBusy = "false";
  }

  #say(text, bad = false) {
    this.part(".state").textContent = text;
    this.part(".state").classList.toggle("bad", bad);
  }

  // Browsers agree on a JPEG's orientation. Some ignore that of other formats, and most cannot show HEIC or TIFF.
  // There, boxes go on the detector's own view, which is the whole image, upright.
  async #showPhoto({ width, height, detections }, seen) {
    const image = this.part(".frame img");
    const [first, second] = new Uint8Array(await this.file.slice(0, 2).arrayBuffer());
    const own = !detections || (first === 0xff && second === 0xd8);
    image.src = own ? this.url : seen;
    await image.decode().catch(() => {
      image.src = seen;
      return image.decode();
    });
    image.alt = this.file.name;
    const ratio = detections ? width / height : image.naturalWidth / image.naturalHeight;
    this.part(".frame").style.setProperty("--ratio", ratio);
  }

  #showLabels(reply) {
    const { width, height, predictions, detections = [] } = reply;
    const colourOf = (found) => colour(found.mask ? detections.indexOf(found) : found.index);
    const rows = (predictions ?? detections).map((found) => {
      const tint = predictions ? {} : { "--colour": colourOf(found) };
      const score = element("span", "score", {}, `${(found.score * 100).toFixed(1)}%`);
      const bar = element("div", "bar", { "--score": percent(found.score), ...tint });
      return element("li", "", {}, element("bdi", "label", {}, found.label), score, bar);
    });
    const boxes = detections.map((found, number) => {
      const [left, top, right, bottom] = found.box.map((edge, side) => edge / (side % 2 ? height : width));
      const place = { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) };
      const tag = element("span", "", left > 0.8 ? { right: 0 } : {}, found.label);
      const box = element("div", "box", { ...place, "--colour": colourOf(found) }, tag);
      rows[number].onmouseenter = () => box.classList.add("pointed"); // which a tap is too
      rows[number].onmouseleave = () => box.classList.remove("pointed");
      return box;
    });
    const count = `${detections.length || "No"} ${detections.length === 1 ? "object" : "objects"}`;
    this.part(".labels h3").textContent = `${predictions ? "Labels" : count} from ${reply.model}`;
    this.part(".labels ol").replaceChildren(...rows);
    this.part(".boxes").replaceChildren(...boxes.reverse()); // the best on top
    drawMasks(this.part(".masks"), { width, height, detections }, colourOf);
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

  #showView(seen) {
    const { rows, columns, drafts, kept } = this.#view;
    const shares = kept.map(({ block, frequencies }) => `${frequencies.length} of ${3 * block * block}`);
    this.part(".seen img").src = seen;
    this.part(".seen p").textContent = [
      `${columns}×${rows} blocks, each with ${shares.join(" and ")} frequencies kept.`,
      ...drafts.map(([down, across]) => `A first pass on ${across}×${down} answers when it is sure.`),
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
