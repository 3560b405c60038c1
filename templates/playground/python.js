// The page's side of the worker: one question at a time, and only the newest of each kind.

const FIRST_PATIENCE = 3000; // ms for which work on a text that has changed may go on

export class Python {
  #waiting = new Map();
  #patience = FIRST_PATIENCE;
  #running;
  #worker;
  #timer;

  constructor(places) {
    this.places = places;
    this.#start();
  }

  // Gives the answer, or `null` if a newer question took this one's place.
  ask(question) {
    const key = `${question.editor} ${question.ask}`;
    this.#waiting.get(key)?.resolve(null);
    return new Promise((resolve) => {
      this.#waiting.set(key, { question, resolve });
      this.#next();
    });
  }

  // Drops what an editor asked about a text that it no longer has.
  forget(editor) {
    for (const [key, job] of this.#waiting) {
      if (job.question.editor !== editor) continue;
      this.#waiting.delete(key);
      job.resolve(null);
    }
    if (this.#running?.question.editor === editor) this.#running.isStale = true;
    this.#stopIfHopeless();
  }

  #start() {
    this.#worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    this.#worker.postMessage(this.places);
    this.#worker.onerror = (event) => this.#end({ error: event.message ?? "Python did not start" });
    this.#worker.onmessage = ({ data }) => {
      clearTimeout(this.#timer);
      if (data.state === "working") this.#timer = setTimeout(() => this.#overdue(), this.#patience);
      else if (data.state === "broken") this.#end({ error: data.error });
      else if (data.state === "done") this.#finish(JSON.parse(data.answer));
    };
  }

  #next() {
    if (this.#running || !this.#waiting.size) return;
    const jobs = [...this.#waiting];
    const [key, job] = jobs.find(([, { question }]) => question.ask === "check") ?? jobs[0];
    this.#waiting.delete(key);
    this.#running = job;
    if (!this.#worker) this.#start();
    this.#worker.postMessage(job.question);
  }

  #finish(answer) {
    const job = this.#running;
    this.#running = undefined;
    job?.resolve(job.isStale ? null : answer);
    this.#next();
  }

  #overdue() {
    this.#running.isOverdue = true;
    this.#stopIfHopeless();
  }

  // Python cannot be interrupted without special headers from the server, so it is replaced.
  #stopIfHopeless() {
    if (!this.#running?.isStale || !this.#running.isOverdue) return;
    this.#patience *= 1.5; // or a slow machine might never get through its first answer
    this.#end(null);
  }

  #end(answer) {
    clearTimeout(this.#timer);
    this.#worker.terminate();
    this.#worker = undefined;
    this.#finish(answer);
  }
}
