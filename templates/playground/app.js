// Puts a bench in the place of an example, or makes a whole page of two.
import { Bench } from "./bench.js";
import { element, followTheme, tabs } from "./dom.js";
import { copier } from "./views.js";

const LONGEST_LINK = 1_000_000; // letters; browsers open none that is much longer

// Gives a function that takes the editor away again.
export function inPlace(block, subject, python, onEdit) {
  const bench = new Bench(subject, python, onEdit);
  const root = element("div", { className: "pg pg-in-place" }, bench.dom);
  block.before(root);
  followTheme(root);
  bench.view.focus();
  return () => {
    bench.destroy();
    root.remove();
  };
}

function fromLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const language = ["network", "spec"].find((key) => fields.has(key));
  if (!language) return null;
  const named = [...fields].filter(([key]) => key.startsWith("file:"));
  return {
    language,
    text: fields.get(language),
    name: fields.get("name") ?? "my_op",
    dtype: fields.get("dtype") ?? undefined,
    files: Object.fromEntries(named.map(([key, text]) => [key.slice("file:".length), text])),
  };
}

export async function fullPage(page, python, linkTo) {
  const examples = await (await fetch(new URL("examples.json", import.meta.url))).json();
  const starts = {
    network: { language: "network", text: examples.network.trimEnd(), files: {} },
    spec: { language: "spec", text: examples.spec.trimEnd(), name: "mirror", files: {} },
  };
  const benches = {};
  let current, timer;

  function link() {
    const address = location.href.split("#")[0] + new URL(linkTo(benches[current].subject)).hash;
    if (address.length > LONGEST_LINK) throw new RangeError("Too long for a link");
    return address;
  }

  // Browsers limit how often the address may change.
  function remember() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      try {
        history.replaceState(null, "", link());
      } catch {
        history.replaceState(null, "", location.pathname); // rather than the link to an older text
      }
    }, 300);
  }

  // The network may call the op that was written in the other tab.
  function lendSpec() {
    const { name, text, files } = benches.spec.subject;
    const own = starts.network.files;
    const both = { ...own, ...files, [`${name}.toml`]: text };
    benches.network.filesFor = (network) => (network.match(/\w+/g)?.includes(name) ? both : own);
    benches.network.changed();
  }

  const zoo = element(
    "select",
    { ariaLabel: "Open a network of the zoo" },
    new Option("Open from the zoo…", ""),
    ...Object.keys(examples.zoo).map((name) => new Option(name)),
  );
  zoo.onchange = () => {
    const { view } = benches.network;
    const insert = examples.zoo[zoo.value].trimEnd();
    view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }); // it can be undone
    zoo.value = "";
  };
  const dtype = element("select", { ariaLabel: "dtype" }, ...examples.dtypes.map((name) => new Option(name)));
  dtype.onchange = () => benches.network.changed({ dtype: dtype.value });
  const name = element("input", { spellcheck: false, size: 14 });
  name.oninput = () => benches.spec.changed({ name: name.value });
  const naming = element("label", {}, "Op's name ", name);
  const stage = element("div", {});

  const { list, select } = tabs("What to write", ["Network", "Spec"], (title) => {
    const before = current;
    current = title.toLowerCase();
    benches[current] ??= new Bench(starts[current], python, remember);
    if (before === "spec" && current === "network") lendSpec();
    stage.replaceChildren(benches[current].dom);
    name.value = benches.spec?.subject.name ?? "";
    dtype.value = benches.network?.subject.dtype ?? "float32";
    zoo.hidden = dtype.hidden = current !== "network";
    naming.hidden = current !== "spec";
    if (before) remember();
  });

  function open(subject) {
    clearTimeout(timer);
    benches[subject.language]?.destroy();
    delete benches[subject.language];
    starts[subject.language] = subject;
    current = undefined;
    select(subject.language === "spec" ? "Spec" : "Network");
  }

  const bar = element("div", { className: "pg-bar" }, list, zoo, dtype, naming, copier("Copy link", link));
  page.classList.add("pg", "pg-full");
  page.replaceChildren(bar, stage);
  followTheme(page);
  open(fromLink() ?? starts.network);
  addEventListener("hashchange", () => fromLink() && open(fromLink()));
}
