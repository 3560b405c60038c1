// Completion, hovers and the signature of the call at the cursor. Python works out all three.
import { acceptCompletion, autocompletion } from "@codemirror/autocomplete";
import { StateEffect, StateField } from "@codemirror/state";
import { ViewPlugin, hoverTooltip, keymap, showTooltip } from "@codemirror/view";
import { element, note, prose } from "./dom.js";

const SIGNATURE_DELAY = 200; // ms without a key, so that the shapes come first

const tip = (...content) => element("div", { className: "pg-tip" }, ...content);

export function assistance(ask) {
  return [completion(ask), hover(ask), signature(ask), keymap.of([{ key: "Tab", run: acceptCompletion }])];
}

function completion(ask) {
  async function info({ label, kind, doc }) {
    const page = kind === "op" && (await ask({ ask: "op", name: label }));
    return page?.html ? tip(prose(page.html)) : doc ? tip(note(doc)) : null;
  }
  async function source(context) {
    // A number is not the start of a name, and Enter after one must not choose an option.
    if (!context.explicit && !context.matchBefore(/(?<!\w)[\p{L}_]\w*|"/u)) return null;
    const options = (await ask({ ask: "complete", at: context.pos }))?.options;
    if (!options?.length) return null;
    const ranked = options.map((option, index) => ({ ...option, info, sortText: `${index}`.padStart(4, "0") }));
    return { from: options[0].from, options: ranked, validFor: /^\w*$/ };
  }
  return autocompletion({ override: [source], icons: false });
}

function hover(ask) {
  return hoverTooltip(async (view, at, side) => {
    const found = await ask({ ask: "hover", at: side < 0 ? Math.max(at - 1, 0) : at });
    return found?.html ? { pos: found.from, end: found.to, create: () => ({ dom: tip(prose(found.html)) }) } : null;
  }, { hideOnChange: true });
}

const setSignature = StateEffect.define();
const shownSignature = StateField.define({
  create: () => null,
  update(shown, change) {
    const effect = change.effects.find((each) => each.is(setSignature));
    if (effect) return effect.value;
    if (change.docChanged) return shown && { ...shown, pos: change.changes.mapPos(shown.pos) };
    return change.selection ? null : shown;
  },
  provide: (field) => showTooltip.from(field),
});

// It opens at a typed `(` or `,`, and follows the typing until the call is left.
function signature(ask) {
  async function refresh(view) {
    const { doc, selection } = view.state;
    const pos = selection.main.head;
    const found = await ask({ ask: "signature", at: pos });
    if (view.state.doc !== doc || view.state.selection.main.head !== pos) return;
    const create = () => {
      const [before, active, after] = found.parts;
      const call = element("span", { className: "pg-call" }, before, element("strong", {}, active), after);
      return { dom: tip(call, found.doc && note(found.doc)) };
    };
    view.dispatch({ effects: setSignature.of(found?.parts ? { pos, above: true, create } : null) });
  }
  const close = (view) => void view.dispatch({ effects: setSignature.of(null) });
  let timer;
  const follower = ViewPlugin.define(
    (view) => ({
      update({ docChanged, state, transactions }) {
        const { head } = state.selection.main;
        const isTyped = transactions.some((change) => change.isUserEvent("input.type"));
        const opens = isTyped && /[(,]/.test(state.sliceDoc(Math.max(head - 1, 0), head));
        if (!docChanged || !(opens || timer || state.field(shownSignature))) return;
        clearTimeout(timer);
        timer = setTimeout(() => {
          timer = undefined;
          refresh(view);
        }, SIGNATURE_DELAY);
      },
      destroy: () => clearTimeout(timer),
    }),
    { eventHandlers: { blur: (_, view) => close(view) } },
  );
  return [shownSignature, follower, keymap.of([{ key: "Escape", run: close }])];
}
