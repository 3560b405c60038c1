// All that a page loads until a reader asks: the buttons under each example.
(() => {
  const settings = {/* settings */};
  const root = new URL("../playground/", document.currentScript.src);
  const off =
    settings.off ??
    (location.protocol === "file:" &&
      "a page opened from disk cannot start it. Serve the site, as `opspec docs --serve` does");

  const STYLE = `
    .opspec-try { display: flex; flex-wrap: wrap; justify-content: end; gap: .3em 1.2em;
      margin: -.7em 0 1em; font-size: .85em }
    .opspec-try :is(button, a):not(#_) { padding: .2em 0; border: 0; background: none;
      color: inherit; font: inherit; text-decoration: underline dotted; text-underline-offset: .25em;
      cursor: pointer }
    .opspec-try [role=status] { margin-right: auto }`;

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  let loading;
  function load() {
    if (off) return Promise.reject(new Error(`The playground is off: ${off}.`));
    if (loading) return loading;
    const absolute = (places) =>
      Object.fromEntries(Object.entries(places).map(([n, at]) => [n, new URL(at, root).href]));
    const imports = absolute(settings.imports);
    const sheet = element("link", { rel: "stylesheet", href: new URL("playground.css", root) });
    const styled = new Promise((done) => (sheet.onload = sheet.onerror = done));
    document.head.append(sheet, element("script", { type: "importmap" }, JSON.stringify({ imports })));
    // Python takes longest to start, so it does not wait for the editor's modules.
    const python = import(new URL("python.js", root)).then(
      ({ Python }) => new Python({ imports, wheels: absolute(settings.wheels) }),
    );
    loading = Promise.all([import(new URL("app.js", root)), python, styled]).catch((problem) => {
      throw new Error(`The playground could not load: ${problem.message}`);
    });
    return loading;
  }

  // The page's examples. A titled one is also a file, which the later ones may use.
  function examples() {
    const found = [];
    for (const code of document.querySelectorAll("pre > code")) {
      const marked = code.closest(".opspec-network, .opspec-spec");
      const block = code.closest(".highlight") ?? code.parentElement;
      const title = block.querySelector(".filename")?.textContent ?? "";
      const text = code.textContent.replace(/\n$/, "");
      const isFragment = /(^|\/)_[\w.]+\.toml$/.test(title);
      const isSpec = marked
        ? marked.classList.contains("opspec-spec")
        : isFragment || (title.endsWith(".toml") && /^(summary|extends) *=/m.test(text));
      const isHelper = title.endsWith(".py");
      if (!marked && !isSpec && !isHelper && !title.endsWith(".opnet")) continue;
      const name = marked?.dataset.name ?? title.match(/(\w+)\.toml$/)?.[1];
      const language = isSpec ? "spec" : isHelper ? "python" : "network";
      const isOffered = !isHelper && !isFragment;
      const file = language === "network" ? title : title.split("/").at(-1);
      found.push({ block, text, language, name, file, isOffered, dtype: marked?.dataset.dtype });
    }
    return found;
  }

  // The files that a text names, directly or not: the nearest above it, or else below.
  function filesFor(example, all) {
    const at = all.indexOf(example);
    const others = [...all.slice(0, at).reverse(), ...all.slice(at + 1)].filter((e) => e.file);
    const files = {};
    const texts = [example.text];
    for (const text of texts) {
      const imports = text.match(/(^\s*import|\bfrom) .*/gm)?.join(" ") ?? "";
      for (const other of others) {
        const stem = other.file.replace(/^.*\/|(\.args)?\.\w+$/g, "");
        const words = (other.language === "spec" ? text : imports).split(/\W+/);
        const isNamed = words.includes(stem) || (other.file.includes(".args.") && words.includes(stem.slice(1)));
        if (isNamed && !(other.file in files) && other.file !== example.file) {
          texts.push((files[other.file] = other.text));
        }
      }
    }
    return files;
  }

  // A site names its pages `page/`, `page/index.html` or `page.html`, and this one tells which.
  function fullPage() {
    const listed = [...document.links].find((link) =>
      /\/reference\/playground(\/|\/index\.html|\.html)$/.test(link.href) && link.origin === root.origin,
    );
    const isFlat = /(?<!\/index)\.html$/.test(location.pathname);
    return listed?.href ?? new URL(isFlat ? "../playground.html" : "index.html", root);
  }

  // Everything is after the `#`, so a text never reaches a server.
  function linkTo({ language, text, name, dtype, files }) {
    const fields = new URLSearchParams({ [language]: text });
    if (language === "spec" && name) fields.set("name", name);
    if (dtype) fields.set("dtype", dtype);
    for (const [file, content] of Object.entries(files)) fields.set(`file:${file}`, content);
    return `${fullPage()}#${fields}`;
  }

  function addButtons(example, all) {
    const { block, language, text, name, dtype } = example;
    const subject = { language, text, name, dtype, files: filesFor(example, all) };
    const status = element("span", { role: "status" });
    const edit = element("button", { type: "button" }, "Edit here");
    const open = element("a", { href: linkTo(subject) }, "Open in the playground");
    let close;
    edit.onclick = async () => {
      if (close) {
        close();
        close = block.style.display = "";
        open.href = linkTo(subject);
        edit.textContent = "Edit here";
        return;
      }
      edit.disabled = true;
      status.textContent = "Loading…";
      try {
        const [app, python] = await load();
        close = app.inPlace(block, subject, python, (edited) => (open.href = linkTo(edited)));
        block.style.display = "none";
        edit.textContent = "Restore the example";
        status.textContent = "";
      } catch (problem) {
        status.textContent = problem.message;
      }
      edit.disabled = false;
    };
    block.after(element("p", { className: "opspec-try" }, status, edit, open));
  }

  function start() {
    const all = examples();
    const offered = all.filter((example) => example.isOffered);
    if (offered.length) document.head.append(element("style", {}, STYLE));
    for (const example of offered) addButtons(example, all);
    const page = document.querySelector(".opspec-playground");
    if (!page) return;
    page.textContent = "Loading…";
    load()
      .then(([app, python]) => app.fullPage(page, python, linkTo))
      .catch((problem) => (page.textContent = problem.message));
  }

  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
})();
