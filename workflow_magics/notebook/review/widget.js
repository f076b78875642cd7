// The page's half of the review widget. It moves on at once, but counts a verdict only when the kernel has saved it.

const AHEAD = 20; // rows that are fetched before they are needed
const PATIENCE_MS = 2000; // after which it takes no more verdicts until the kernel has caught up
const PAUSE_MS = 600; // for keys that were meant for a later row, once a failed save has gone back
const MOST_CHOICES = 12; // shown at once

/** Makes an element. Strings among its children become text, and never markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Where the review stands, and its exchange with the kernel. */
class Session {
  rows = new Map(); // by turn
  pending = new Map(); // the requests that have no reply yet, by id
  kernel = null; // the latest reply
  turn = 0;
  problem = "";
  isGone = false;
  wentBackAt = -Infinity;

  constructor(model, changed) {
    Object.assign(this, { model, changed });
  }

  get row() {
    return this.rows.get(this.turn);
  }

  get unsaved() {
    return [...this.pending.values()].filter((request) => "turn" in request);
  }

  get isStuck() {
    return this.isGone || [...this.pending.values()].some((request) => request.isLate);
  }

  get hasJustGoneBack() {
    return performance.now() - this.wentBackAt < PAUSE_MS;
  }

  /** Goes to a turn, and sends a verdict on the row that it leaves, if there is one. The last turn is the summary. */
  go(turn, verdict = null) {
    const size = this.kernel?.size ?? 0;
    this.turn = Math.max(0, Math.min(turn, size));
    const asked = new Set([...this.pending.values()].flatMap((request) => request.wanted));
    const near = Array.from({ length: 2 * AHEAD }, (_, step) => this.turn - AHEAD + step);
    const wanted = near.filter((each) => each >= 0 && each < size && !this.rows.has(each) && !asked.has(each));
    if (verdict || wanted.length || !this.kernel) {
      this.send({ wanted: verdict ? [...wanted, verdict.turn] : wanted, ...verdict });
    }
    this.changed();
  }

  decide(verdict, { accepts = false, step = 1 } = {}) {
    if (this.hasJustGoneBack) return this.changed();
    this.problem = "";
    this.go(this.turn + step, { turn: this.turn, verdict, accepts });
  }

  send(message) {
    const request = { id: Math.random(), ...message };
    this.pending.set(request.id, request);
    setTimeout(() => {
      request.isLate = true;
      if (this.pending.has(request.id)) this.changed();
    }, PATIENCE_MS);
    this.model.send({ ...message, id: request.id });
  }

  hear(reply) {
    const request = this.pending.get(reply.id);
    const isFirst = !this.kernel;
    if (isFirst && !request) return; // it is for another view of the widget
    this.pending.delete(reply.id);
    this.kernel = reply;
    for (const [turn, row] of reply.rows) this.rows.set(turn, row);
    if (request && reply.problem) {
      this.problem = reply.problem;
      if (request.turn < this.turn) Object.assign(this, { turn: request.turn, wentBackAt: performance.now() });
    }
    this.go(isFirst ? reply.firstWaiting : this.turn);
  }
}

/** Gives each choice's one key, if they can all have one that is no part of typing another's name. */
function keysOf(choices) {
  if (choices.every((choice) => /^\d$/.test(choice))) return choices;
  const canNumber = choices.length <= 9 && !choices.some((choice) => /\d/.test(choice));
  return canNumber ? choices.map((_, place) => String(place + 1)) : [];
}

/** Gives the choices that have all the typed words: an equal one first, and then those that begin so. */
function matching(choices, typed) {
  const wanted = typed.trim().toLowerCase();
  const rank = (choice) => {
    const lower = choice.toLowerCase();
    return [choice === typed.trim(), lower === wanted, lower.startsWith(wanted), true].indexOf(true);
  };
  const found = choices.filter((choice) => wanted.split(/\s+/).every((word) => choice.toLowerCase().includes(word)));
  return found.sort((one, other) => rank(one) - rank(other));
}

class View {
  marked = -1; // among the choices that match. With none marked, Enter takes the row as it is
  input = element("input", "wf-review-input");
  head = element("div", "wf-review-head");
  alert = element("div", "wf-review-alert");
  body = element("div", "wf-review-body");
  options = element("div", "wf-review-choices");
  foot = element("div", "wf-review-foot");

  constructor(model) {
    this.session = new Session(model, () => this.draw());
    const parts = [this.head, this.alert, this.body, this.input, this.options, this.foot];
    this.root = element("div", "wf-review tex2jax_ignore mathjax_ignore", ...parts);
    this.root.dataset.lmSuppressShortcuts = "true";
    this.alert.role = "alert";
    this.body.ariaLive = "polite";
    Object.assign(this.input, { ariaLabel: "Your verdict", autocomplete: "off", spellcheck: false });
    this.input.addEventListener("keydown", (event) => this.press(event));
    this.input.addEventListener("input", () => {
      this.marked = this.input.value.trim() ? 0 : -1;
      this.draw();
    });
    // Nothing tells a widget that its kernel was shut down, so it finds out before it is used.
    this.input.addEventListener("focus", () => this.session.isStuck || this.session.send({ wanted: [] }));
    this.root.addEventListener("click", () => getSelection().isCollapsed && this.input.focus());
  }

  get choices() {
    return this.session.kernel?.choices ?? [];
  }

  get matches() {
    return matching(this.choices, this.input.value);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (this.session.hasJustGoneBack) this.session.wentBackAt = performance.now(); // until the typist has stopped
    if (event.key === "Escape" && (this.session.isStuck || (!this.input.value && this.marked < 0))) return this.leave();
    const action = this.actionFor(event);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    // A key that is held down would pass rows that nobody has read.
    if (this.session.kernel && !this.session.isStuck && (!event.repeat || event.key.startsWith("Arrow"))) action();
  }

  /** Gives the keyboard back to the notebook, whose shortcuts are off in here. */
  leave() {
    this.input.blur();
    this.root.closest(".jp-Cell")?.focus();
  }

  actionFor({ key, shiftKey }) {
    const { session, choices } = this;
    const always = { ArrowDown: () => this.mark(1), ArrowUp: () => this.mark(-1) };
    if (key === "Enter") return shiftKey ? null : () => this.enter();
    if (key === "Escape") return () => this.then(() => this.draw());
    if (this.input.value || key in always) return always[key];
    if (keysOf(choices).includes(key)) return () => this.decide(choices[keysOf(choices).indexOf(key)]);
    return {
      ArrowLeft: () => this.then(() => session.go(session.turn - 1)),
      ArrowRight: () => this.then(() => session.go(session.turn + 1)),
      Delete: () => session.row?.verdict && this.decide("", { step: 0 }),
    }[key];
  }

  enter() {
    const { session } = this;
    const typed = this.input.value.trim();
    if (!session.row) {
      if (session.turn === session.kernel.size && !session.unsaved.length) session.go(session.kernel.firstWaiting);
    } else if (this.choices.length && this.marked >= 0) {
      if (this.matches.length) this.decide(this.matches[this.marked]);
    } else if (typed) {
      this.decide(typed);
    } else if (session.row.verdict || session.unsaved.some((request) => request.turn === session.turn)) {
      session.go(session.turn + 1); // so that paging through with Enter undoes no correction
    } else if (session.row.answer) {
      this.decide("", { accepts: true });
    }
  }

  decide(verdict, options) {
    if (this.session.row) this.then(() => this.session.decide(verdict, options));
  }

  clear() {
    this.input.value = "";
    this.marked = -1;
  }

  /** Clears what was typed or marked, and then acts. */
  then(action) {
    this.clear();
    action();
  }

  mark(step) {
    this.marked = Math.max(this.input.value.trim() ? 0 : -1, Math.min(this.marked + step, this.matches.length - 1));
    this.draw();
  }

  draw() {
    const { kernel, row, isStuck, hasJustGoneBack } = this.session;
    if (hasJustGoneBack) this.clear();
    this.root.classList.toggle("wf-review-stuck", isStuck);
    this.input.readOnly = isStuck || !row;
    this.input.placeholder = isStuck ? "" : this.placeholder();
    this.alert.textContent = this.warning();
    if (!kernel) return;
    const bar = element("div", "wf-review-bar", element("div", ""));
    bar.firstChild.style.width = `${(100 * kernel.reviewed) / (kernel.size || 1)}%`;
    const count = `${kernel.reviewed.toLocaleString("en")} of ${counted(kernel.size, "row")} reviewed`;
    const rest = `${kernel.corrected.toLocaleString("en")} corrected · saved in ${kernel.file}`;
    this.head.replaceChildren(element("b", "", count), element("span", "wf-review-muted", rest), bar);
    if (this.drawn !== (row ?? kernel)) this.body.replaceChildren(...(row ? this.fields(row) : [this.summary()]));
    this.drawn = row ?? kernel; // so that typing does not scroll a long cell back to its top
    this.options.replaceChildren(...(row ? this.buttons() : []));
    this.foot.replaceChildren(...this.hints(), element("span", "", kernel.note));
  }

  warning() {
    const { isGone, isStuck, unsaved, problem } = this.session;
    const verdicts = counted(unsaved.length, "verdict");
    if (isGone) {
      const kept = unsaved.length ? `The last ${verdicts} may not be saved` : "Every verdict is saved";
      return `The kernel has gone. ${kept}. Run the cell again to go on.`;
    }
    if (!isStuck) return problem;
    const waiting = unsaved.length ? `, with ${verdicts} not saved yet` : "";
    return `Waiting for the kernel${waiting}. If it has stopped, run the cell again.`;
  }

  placeholder() {
    const { row } = this.session;
    if (!row) return "";
    const typing = this.choices.length ? "type to find the right choice" : "type the right answer";
    if (row.verdict) return `Enter keeps your verdict, or ${typing}`;
    return row.answer ? `Enter if it is right, or ${typing}` : `There is no answer, so ${typing}`;
  }

  fields(row) {
    const field = (name, className, value) => [element("div", "wf-review-muted", name), element("div", className, value)];
    const { turn, kernel } = this.session;
    const verdict = row.isRight ? "✓ right" : `✎ corrected to ${row.verdict}`;
    return [
      ...field(`${turn + 1} of ${kernel.size}`, "wf-review-muted", `row ${row.label}`),
      ...row.cells.flatMap(([name, cell]) => field(name, "wf-review-cell", cell)),
      ...field(kernel.column, "wf-review-cell wf-review-answer", row.answer || "—"),
      ...(row.verdict ? field("your verdict", "wf-review-cell", verdict) : []),
    ];
  }

  summary() {
    const { turn, kernel, unsaved } = this.session;
    const left = kernel.size - kernel.reviewed;
    const said = left ? `You skipped ${counted(left, "row")}. Enter goes back to the first.` : "✓ Every row has a verdict.";
    return element("div", "wf-review-summary", turn < kernel.size || unsaved.length ? "…" : said);
  }

  buttons() {
    const { matches, choices } = this;
    const first = Math.max(0, this.marked - MOST_CHOICES + 1);
    const shown = matches.slice(first, first + MOST_CHOICES).map((choice, place) => {
      const key = keysOf(choices)[choices.indexOf(choice)];
      const className = first + place === this.marked ? "wf-review-marked" : "";
      const button = element("button", className, key !== choice && key && element("kbd", "", key), choice);
      return Object.assign(button, { tabIndex: -1, onclick: () => this.session.isStuck || this.decide(choice) });
    });
    const others = matches.length - shown.length;
    const note = others ? `and ${others} more` : choices.length && !matches.length ? "No choice has that in it." : "";
    return [...shown, element("span", "wf-review-muted", note)];
  }

  hints() {
    const hints = { "←": "back", "→": "skip", ...(this.choices.length ? { "↑ ↓": "choose" } : {}), Delete: "take a verdict back", Esc: "leave" };
    return Object.entries(hints).map(([key, does]) => element("span", "", element("kbd", "", key), does));
  }
}

function render({ model, el }) {
  const view = new View(model);
  const { session } = view;
  model.on("msg:custom", (reply) => session.hear(reply));
  model.on("comm_live_update", () => {
    session.isGone = true;
    view.draw();
  });
  el.append(view.root);
  session.go(0);
  // It takes the keyboard only from its own cell, or code typed in another would become verdicts.
  setTimeout(() => {
    const { activeElement } = document;
    if (el.closest(".jp-Cell")?.contains(activeElement) && !activeElement.isContentEditable) view.input.focus();
  }, 100);
}

export default { render };
