// One text, with its mistakes and its views.
import { assistance } from "./assistance.js";
import { element, note, tabs } from "./dom.js";
import { editor, show } from "./editor.js";
import { VIEWS, filesBeside, mistakes } from "./views.js";

const PAUSE = 150; // ms without a key, so that advice and views do not hold up the shapes
const SLOW = 400; // ms after which the status says that Python is working
let count = 0;

// `subject` has the text, its language, name and dtype, and the files beside it.
export class Bench {
  constructor(subject, python, onEdit) {
    Object.assign(this, { python, onEdit, id: ++count, version: 0, filesFor: () => subject.files });
    const { language, text } = subject;
    const help = language === "network" ? assistance((question) => this.ask(question)) : [];
    this.view = editor(text, language, () => this.changed(), help);
    // The editor has its own line endings, and Python's offsets must be in those.
    this.subject = { ...subject, text: this.view.state.doc.toString() };
    this.status = element("p", { className: "pg-status", role: "status" }, "Starting Python…");
    this.files = element("div", { className: "pg-files" }, ...filesBeside(subject.files));
    this.mistakes = element("div", { className: "pg-mistakes" });
    this.panel = element("div", { className: "pg-panel", role: "tabpanel", tabIndex: 0 });
    const names = Object.keys(VIEWS[language]);
    const { list, select } = tabs("Views", names, (name) => {
      this.shown = VIEWS[language][name];
      this.panel.ariaLabel = name;
      this.draw(null);
      this.refresh();
    });
    this.dom = element(
      "div",
      { className: "pg-bench" },
      element("div", { className: "pg-text" }, this.view.dom, this.mistakes, this.files, this.status),
      element("div", { className: "pg-views" }, list, this.panel),
    );
    select(names[0]);
    this.check();
  }

  ask(question) {
    return this.python.ask({ ...this.subject, editor: this.id, ...question });
  }

  changed(change) {
    const text = this.view.state.doc.toString();
    const files = this.filesFor(text);
    if (files !== this.subject.files) this.files.replaceChildren(...filesBeside(files));
    this.subject = { ...this.subject, text, files, ...change };
    this.onEdit(this.subject);
    this.check();
  }

  async check() {
    this.stop();
    const { version } = this;
    this.dom.dataset.state = "working";
    this.panel.ariaBusy = true;
    if (this.isStarted) this.timer = setTimeout(() => (this.status.textContent = "Working…"), SLOW);
    const answer = await this.ask({ ask: "check" });
    if (!answer || version !== this.version) return;
    clearTimeout(this.timer);
    this.isStarted = true;
    this.mark(answer);
    this.timer = setTimeout(() => Promise.all([this.advise(answer), this.refresh()]), PAUSE);
  }

  async advise({ diagnostics }) {
    const { version } = this;
    if (!diagnostics?.length) return;
    const answer = await this.ask({ ask: "advise" });
    if (answer && !answer.error && version === this.version) this.mark(answer);
  }

  mark(answer) {
    const found = answer.error ? { hints: [], diagnostics: [] } : answer;
    show(this.view, found);
    this.mistakes.replaceChildren(...mistakes(this.view, found.diagnostics));
    this.status.textContent = answer.error ? `No answer: ${answer.error}` : answer.status;
    this.dom.dataset.state = answer.error || found.diagnostics.length ? "wrong" : "right";
  }

  // While the text has a mistake, the last view stays, dimmed.
  async refresh() {
    const { shown, version } = this;
    const { state } = this.dom.dataset;
    this.panel.ariaBusy = state !== "wrong";
    if (state === "wrong" && !this.panel.firstChild) this.draw(note("This follows once the text has no mistake."));
    if (state !== "right") return;
    const answer = await this.ask({ ask: shown.ask });
    if (!answer || version !== this.version || shown !== this.shown) return;
    this.draw(answer.error ? note(answer.error) : shown.draw(answer));
    this.panel.ariaBusy = false;
  }

  draw(content) {
    const { scrollTop } = this.panel;
    this.panel.firstChild?.destroy?.();
    this.panel.replaceChildren(...(content ? [content] : []));
    this.panel.scrollTop = scrollTop;
    // A diagram that is wider than the panel starts at its middle, where its main path is.
    for (const wide of this.panel.querySelectorAll(".pg-drawing")) {
      wide.scrollLeft = (wide.scrollWidth - wide.clientWidth) / 2;
    }
  }

  stop() {
    this.version++;
    clearTimeout(this.timer);
    this.python.forget(this.id);
  }

  destroy() {
    this.stop();
    this.draw(null);
    this.view.destroy();
    this.dom.remove();
  }
}
