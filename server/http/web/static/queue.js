// Sends the cards' pictures a few at a time, from the top of the page down, and again if the service was not ready.

import { Failure } from "./service.js";

const AT_ONCE = 3; // a folder of photos should not fill the service's own queue
const ATTEMPTS = 3; // or a file that brings the service down would do so for ever
const NOT_YET = new Set(["starting", "preparing", "overloaded", "stopping", "backend_failed"]);
const SERVICE_CHANGED = new Set(["unreachable", "unauthorized", "unknown_model", "wrong_task"]);

export class Queue {
  cards = [];
  delay = null; // the service's last reason to come back later
  #options = null; // none while the service is away
  #running = 0;
  #resumeAt = 0;

  constructor({ onChange, onServiceChanged }) {
    Object.assign(this, { onChange, onServiceChanged });
  }

  // A picture that has to wait is sent by a later call.
  send(options = this.#options) {
    this.#options = options;
    if (!options || !this.cards.some((card) => card.isBusy)) this.delay = null;
    for (const card of this.cards) {
      if (!options || this.#running >= (this.delay ? 1 : AT_ONCE) || Date.now() < this.#resumeAt) break;
      if (card.isWaiting) this.#answer(card);
    }
    this.onChange();
  }

  restart() {
    for (const card of this.cards) card.restart();
    this.delay = null;
    this.#resumeAt = 0;
  }

  async #answer(card) {
    this.#running++;
    try {
      await card.ask(this.#options);
      this.delay = null;
    } catch (failure) {
      if (failure.name !== "AbortError") this.#recover(card, failure);
    }
    this.#running--;
    this.send();
  }

  #recover(card, failure) {
    this.delay = NOT_YET.has(failure.code) ? failure : null;
    if (!this.delay) {
      if (!SERVICE_CHANGED.has(failure.code)) return card.fail(failure);
      this.#options = null;
      this.onServiceChanged();
      if (++card.attempts === ATTEMPTS) return card.fail(new Failure("interrupted"));
    }
    this.#resumeAt = Date.now() + 1000 * (failure.retryAfter || 1);
    card.wait();
  }
}
