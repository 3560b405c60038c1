// What stands beside the editor. Each view turns one of Python's answers into elements.
import { button, drawing, element, note, prose, withCode } from "./dom.js";
import { fixer, viewer } from "./editor.js";

const MOST_FILES = 20;

export const VIEWS = {
  network: {
    Summary: { ask: "summary", draw: summary },
    Diagram: { ask: "diagram", draw: (answer) => drawing(answer.svg) },
    PyTorch: { ask: "source", draw: source },
  },
  spec: {
    Page: { ask: "page", draw: (answer) => prose(answer.html, answer.diagrams) },
  },
};

function summary({ totals, rows, notes }) {
  const figures = Object.entries(totals).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value)),
  );
  const titles = ["Layer", "Op", "Output", "Parameters", "Multiply-adds"];
  const lines = rows.map(({ depth, cells }) =>
    element("tr", { className: `pg-depth-${depth}` }, ...cells.map((cell) => element("td", {}, cell))),
  );
  const table = element(
    "table",
    { className: "pg-table pg-layers" },
    element("thead", {}, element("tr", {}, ...titles.map((title) => element("th", {}, title)))),
    element("tbody", {}, ...lines),
  );
  return element(
    "div",
    {},
    element("dl", { className: "pg-totals" }, ...figures),
    element("div", { className: "pg-scroll", tabIndex: 0 }, table),
    ...notes.map(note),
  );
}

function source({ text }) {
  const view = viewer(text, "The PyTorch source");
  const made = element("div", { className: "pg-source" }, copier("Copy", () => text), view.dom);
  made.destroy = () => view.destroy();
  return made;
}

export function copier(label, text) {
  const made = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text());
      made.textContent = "Copied";
    } catch (problem) {
      made.textContent = problem instanceof RangeError ? problem.message : "The browser refused";
    }
    setTimeout(() => (made.textContent = label), 1500);
  });
  made.className = "pg-button";
  return made;
}

// The mistakes as a list, since a phone cannot hover over an underline.
export function mistakes(view, diagnostics) {
  return diagnostics.map(({ code, message, line, from, details, fixes }) => {
    const goThere = () => {
      const anchor = Math.min(from, view.state.doc.length);
      view.dispatch({ selection: { anchor }, scrollIntoView: true });
      view.focus();
    };
    const fixButton = (fix) =>
      element("button", { type: "button", className: "pg-button", onclick: fixer(view, fix) }, ...withCode(fix.help));
    return element(
      "div",
      { className: "pg-mistake" },
      element("strong", {}, code),
      line && button(`line ${line}`, goThere, { className: "pg-place" }),
      element("p", {}, ...withCode(message)),
      ...fixes.map(fixButton),
      ...details.map(note),
    );
  });
}

// The files that came with a text, which a reader would otherwise not know of.
export function filesBeside(files) {
  const shown = Object.entries(files).slice(0, MOST_FILES);
  return shown.map(([name, text]) => {
    const title = element("summary", {}, `Uses ${name.slice(0, 100)}`);
    const made = element("details", { className: "pg-file" }, title);
    made.addEventListener("toggle", () => made.append(viewer(text, name).dom), { once: true });
    return made;
  });
}
