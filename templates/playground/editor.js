// CodeMirror, showing what Python found.
import { defaultKeymap, history, historyKeymap, indentLess, indentMore } from "@codemirror/commands";
import { HighlightStyle, StreamLanguage, bracketMatching, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { python } from "@codemirror/legacy-modes/mode/python.js";
import { toml } from "@codemirror/legacy-modes/mode/toml.js";
import { lintKeymap, setDiagnostics } from "@codemirror/lint";
import { EditorState, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, WidgetType, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { element, withCode } from "./dom.js";

const NARROW = 600; // px
const COLOURS = syntaxHighlighting(
  HighlightStyle.define([
    { tag: [tags.keyword, tags.atom, tags.bool], class: "pg-keyword" },
    { tag: tags.number, class: "pg-number" },
    { tag: tags.string, class: "pg-string" },
    { tag: tags.comment, class: "pg-comment" },
    { tag: tags.definition(tags.variableName), class: "pg-definition" },
  ]),
);

class Hint extends WidgetType {
  constructor(hint) {
    super();
    this.text = hint.text;
    this.className = `pg-hint pg-${hint.kind}${hint.isTentative ? " pg-tentative" : ""}`;
  }
  eq(other) {
    return other.text === this.text && other.className === this.className;
  }
  toDOM() {
    return element("span", { className: this.className }, this.text);
  }
  ignoreEvent() {
    return false;
  }
}

const setHints = StateEffect.define();
const hints = StateField.define({
  create: () => Decoration.none,
  update: (shown, change) =>
    change.effects.find((effect) => effect.is(setHints))?.value ?? shown.map(change.changes),
  provide: (field) => EditorView.decorations.from(field),
});

// Left to put several lines in the place of a selection, Chrome would copy a hint into the text.
const insertion = EditorView.domEventHandlers({
  beforeinput(event, view) {
    if (event.inputType !== "insertText" || !event.data?.includes("\n")) return false;
    const range = getSelection().getRangeAt(0);
    const from = view.posAtDOM(range.startContainer, range.startOffset);
    const to = view.posAtDOM(range.endContainer, range.endOffset);
    // The page holds only the lines that are in sight, and the selection may reach past them.
    const { main } = view.state.selection;
    const whole = main.from <= from && to <= main.to ? main : { from, to };
    view.dispatch({ selection: { anchor: whole.from, head: whole.to } });
    view.dispatch(view.state.replaceSelection(event.data), { userEvent: "input.type", scrollIntoView: true });
    return true;
  },
});

function basics(language, label) {
  return [
    lineNumbers(),
    COLOURS,
    StreamLanguage.define(language === "spec" ? toml : python),
    EditorView.contentAttributes.of({ "aria-label": label }),
  ];
}

export function viewer(text, label) {
  const extensions = [basics("python", label), EditorState.readOnly.of(true)];
  return new EditorView({ doc: text, extensions });
}

export function editor(text, language, onChange, extra) {
  return new EditorView({
    doc: text.replace(/^\uFEFF/, ""),
    extensions: [
      basics(language, language === "spec" ? "The spec" : "The network"),
      history(),
      hints,
      insertion,
      // Prose, and the shapes on a phone, would otherwise be out of sight.
      language === "spec" || innerWidth < NARROW ? EditorView.lineWrapping : [],
      bracketMatching(),
      indentUnit.of("    "),
      extra,
      // Escape and then Tab leaves the editor.
      keymap.of([...defaultKeymap, ...historyKeymap, ...lintKeymap]),
      keymap.of([{ key: "Tab", run: indentMore, shift: indentLess }]),
      EditorView.updateListener.of((update) => update.docChanged && onChange()),
    ],
  });
}

// A fix is for the text that was checked, so after an edit it does nothing.
export function fixer(view, fix) {
  const { doc } = view.state;
  return () => {
    if (view.state.doc !== doc) return;
    view.dispatch({ changes: fix.changes });
    view.focus();
  };
}

export function show(view, answer) {
  const widgets = answer.hints.map((hint) => Decoration.widget({ widget: new Hint(hint), side: 1 }).range(hint.at));
  const marks = answer.diagnostics
    .filter(({ line }) => line)
    .map(({ from, to, message, fixes }) => ({
      from,
      to,
      message,
      severity: "error",
      renderMessage: () => element("span", {}, ...withCode(message)),
      actions: fixes.map((fix) => ({ name: fix.help.replaceAll("`", ""), apply: fixer(view, fix) })),
    }));
  view.dispatch(setDiagnostics(view.state, marks), {
    effects: setHints.of(Decoration.set(widgets, true)),
  });
}
